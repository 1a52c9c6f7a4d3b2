"""The `build_dataset` job, and the dataset that it makes."""

from collections.abc import Iterator, Sequence
from typing import Literal

from pplm.datasets.sources import Source, labels_of
from pplm.datasets.wording import dataset_summary
from pplm.errors import Conflict, NotFound, invalid, quoted, suggest
from pplm.jobs.deployment import Deployment
from pplm.jobs.kind import Kind, Needs
from pplm.spec import limits
from pplm.spec.datasets.build import TEST_FILE, DatasetSpec, check_test, too_few_to_split
from pplm.spec.datasets.labels import untested_warnings
from pplm.spec.job import Job, Submitted, Table


class NewDatasetJob(Submitted):
    kind: Literal["build_dataset"]
    spec: DatasetSpec


class BuildDataset(Kind[DatasetSpec]):
    body = NewDatasetJob
    files = (TEST_FILE,)
    activity = "building"
    output = "dataset"
    reads_jobs = True

    def admit(self, spec: DatasetSpec, deployment: Deployment) -> Needs:
        jobs = [_source_job(deployment, job_id, f"spec.jobs[{at}]") for at, job_id in enumerate(spec.jobs)]
        if (total := sum(job.progress.total for job in jobs)) > limits.DATASET_SAMPLES:
            most = f"{limits.DATASET_SAMPLES:,}"
            raise invalid("spec.jobs", f"make {total:,} samples, and a build reads at most {most}. Name fewer.")
        sources = [Source(job_id, deployment.inputs(job_id)[0]) for job_id in spec.jobs]
        _check_sources(spec, sources)
        warnings = [*_relabel_avoided(spec, sources), *_example_warnings(spec, sources)]
        check_test(spec.test, labels := labels_of(spec, sources), "spec.test")
        return Needs(
            jobs=spec.jobs, resolved={"seed": spec.seed}, warnings=[*warnings, *untested_warnings(spec.test, labels)]
        )

    def summary(self, job: Job) -> Iterator[str | Table]:
        return dataset_summary(job.result or {})


def _relabel_avoided(spec: DatasetSpec, sources: Sequence[Source]) -> Iterator[str]:
    """Map each condition that is named for what it avoids to a label that says so, and warn of it."""
    for name in dict.fromkeys(name for source in sources for name in source.avoided_names()):
        if name not in spec.label_map:
            spec.label_map = spec.label_map | {name: (label := f"not {name}"[:200])}
            yield f"{quoted(name)} steers away from its name, so its label is {quoted(label)}. label_map sets another."


def _example_warnings(spec: DatasetSpec, sources: Sequence[Source]) -> Iterator[str]:
    if spec.text_from is None and (prompt := next(filter(None, map(Source.first_with_examples, sources)), None)):
        yield (
            f"Each row starts with its prompt, and prompt {quoted(prompt.id)} looks like examples or instructions. "
            'To keep only what the model wrote, set "text_from": "completion". "full" keeps the rows as they are.'
        )


def _source_job(deployment: Deployment, job_id: str, field: str) -> Job:
    try:
        job = deployment.job(job_id)
    except NotFound as error:
        raise invalid(field, str(error)) from None
    if job.kind != "generate":
        raise invalid(field, f'is a {job.kind} job, and a build reads only those of kind "generate". Remove it.')
    if job.status in ("failed", "cancelled"):
        raise Conflict(f"{field}: the status of job {job_id} is {job.status}. Resume it first.", "job_not_succeeded")
    return job


def _check_sources(spec: DatasetSpec, sources: Sequence[Source]) -> None:
    conditions = {condition.name: None for source in sources for condition in source.spec.conditions}
    for name in spec.label_map:
        if name not in conditions:
            raise invalid(
                "spec.label_map", f"{quoted(name)} is no condition of these jobs. {suggest(name, conditions)}"
            )
    if not (labels := labels_of(spec, sources)):
        raise invalid("spec.label_map", "leaves out every condition. Give one a label.")
    if (rows := len(labels) * (spec.per_label or 0)) > limits.DATASET_SAMPLES:
        raise invalid(
            "spec.per_label", f"makes {rows:,} rows, and a dataset holds {limits.DATASET_SAMPLES:,}. Lower it."
        )
    if 0 < rows < len(spec.splits):
        raise too_few_to_split(spec.splits, rows, "rows")
    if spec.split_by == "prompt" and (groups := len({key for each in sources for key in each.groups})) < len(
        spec.splits
    ):
        raise too_few_to_split(spec.splits, groups, "prompts")
