"""The `build_dataset` job, and the dataset that it makes."""

from collections.abc import Iterator, Sequence
from typing import Literal

from pplm.datasets.sources import Source, labels_of
from pplm.datasets.wording import dataset_summary
from pplm.errors import Conflict, NotFound, invalid, quoted, suggest
from pplm.jobs.build_dataset.meanings import refuse_other_meanings
from pplm.jobs.build_dataset.parent import choose_parent
from pplm.jobs.deployment import Deployment
from pplm.jobs.extending import extension_pins
from pplm.jobs.kind import Kind, Needs
from pplm.spec import limits
from pplm.spec.datasets.build import TEST_FILE, DatasetSpec, check_test, too_few_to_split
from pplm.spec.datasets.filters import check_among
from pplm.spec.datasets.labels import untested_warnings
from pplm.spec.job import ACTIVE, Job, Submitted, Table
from pplm.spec.resolved import Resolved


class NewDatasetJob(Submitted):
    kind: Literal["build_dataset"]
    spec: DatasetSpec


class BuildDataset(Kind[DatasetSpec]):
    body = NewDatasetJob
    files = (TEST_FILE,)
    activity = "building"
    output = "dataset"
    reads_jobs = True
    has_chunks = False

    def admit(self, spec: DatasetSpec, deployment: Deployment) -> Needs:
        jobs = [_source_job(deployment, job_id, at, spec.partial) for at, job_id in enumerate(spec.jobs)]
        parent, warnings = choose_parent(spec, deployment)
        sizes = (job.progress.total if job.status in ACTIVE else job.progress.done for job in jobs)
        unread = parent.rows if parent and not set(parent.spec["jobs"]) <= set(spec.jobs) else 0
        if (total := sum(sizes) + unread) > limits.DATASET_SAMPLES:
            most = f"{limits.DATASET_SAMPLES:,}"
            raise invalid("spec.jobs", f"make {total:,} samples, and a build reads at most {most}. Name fewer.")
        inputs = {each: deployment.inputs(each) for each in [*(parent.spec["jobs"] if parent else ()), *spec.jobs]}
        refuse_other_meanings({job_id: pins for job_id, (_, pins) in inputs.items()})
        sources = [Source(job_id, own) for job_id, (own, _) in inputs.items()]
        _check_sources(spec, sources, is_new=parent is None)
        warnings += [*_relabel_avoided(spec, sources), *_example_warnings(spec, sources)]
        check_test(spec.test, labels := labels_of(spec, sources), "spec.test")
        resolved: Resolved = {"seed": spec.seed}
        warnings += untested_warnings(spec.test, labels)
        return Needs(jobs=spec.jobs, resolved=resolved | extension_pins(parent), warnings=warnings)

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


def _source_job(deployment: Deployment, job_id: str, at: int, is_partial: bool) -> Job:
    field = f"spec.jobs[{at}]"
    try:
        job = deployment.job(job_id)
    except NotFound as error:
        raise invalid(field, str(error)) from None
    if job.kind != "generate":
        raise invalid(field, f'is a {job.kind} job, and a build reads only those of kind "generate". Remove it.')
    if job.status in ("failed", "cancelled") and not is_partial:
        fix = f'Resume it first, or set "partial": true to take its {job.progress.done:,} samples.'
        raise Conflict(f"{field}: the status of job {job_id} is {job.status}. {fix}", "job_not_succeeded")
    return job


def _check_sources(spec: DatasetSpec, sources: Sequence[Source], is_new: bool) -> None:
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
    keys = {key: None for source in sources for prompt in source.spec.prompts for key in prompt.metadata}
    check_among("spec.balance_by", spec.balance_by, keys, "key of the prompts' metadata")
    if not is_new:
        return
    if 0 < rows < len(spec.splits):
        raise too_few_to_split(spec.splits, rows, "rows")
    if spec.split_by == "prompt" and (groups := len({key for each in sources for key in each.groups})) < len(
        spec.splits
    ):
        raise too_few_to_split(spec.splits, groups, "prompts")
