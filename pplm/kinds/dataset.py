"""The `build_dataset` job, and the dataset that it makes."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, model_validator

from pplm.errors import Conflict, InvalidInput, NotFound, invalid, quoted, suggest
from pplm.kinds.base import Deployment, Kind, Needs, Table
from pplm.kinds.classifier import Example
from pplm.kinds.labels import other_label, untested_warnings
from pplm.kinds.sources import Source
from pplm.kinds.worth import recall_table, worth_in_words
from pplm.spec import limits
from pplm.spec.examples import matching_label
from pplm.spec.fields import Name, Request, is_none, refuse, refuse_repeats, text_as_number
from pplm.spec.files import FileField, FileInPlace
from pplm.spec.job import Job, Submitted
from pplm.spec.resolved import Resolved
from pplm.spec.sample import Scores

MEMORY_REMEDY = "Give the worker more memory and resume the job, or make the dataset from fewer samples."


def _checked_shares(splits: dict[str, float]) -> dict[str, float]:
    for name in splits:
        # It names a file in the Hugging Face folder, where "all" is reserved.
        if not re.fullmatch("[a-z][a-z0-9_]{0,39}", name) or name == "all":
            raise refuse("", f'{quoted(name)} cannot name a split. Use a-z, 0-9 and "_", as in "train".')
    if abs((total := sum(splits.values())) - 1) > 0.011:
        raise refuse("", f"add up to {total:g}. Make that 1.")
    return {name: share for name, share in splits.items() if share}


Shares = Annotated[
    dict[str, Annotated[float, Field(ge=0, le=1), BeforeValidator(text_as_number)]],
    Field(min_length=1, max_length=limits.SPLITS, description="Each one's share of the rows."),
    AfterValidator(_checked_shares),
]
TestRows = Annotated[
    list[Example],
    Field(
        max_length=limits.EXAMPLES,
        fail_fast=True,
        exclude_if=lambda rows: not rows,
        description="Real rows to measure the dataset's worth on. They take no part in making or choosing rows.",
    ),
]
TEST_FILE = FileField("test_file", "test", "labelled", recorded_as="test_file")


class Filters(Request):
    min_attribute_score: float | None = Field(
        default=None, ge=0, le=1, description="For each attribute that ranks in the sample's condition."
    )
    max_perplexity: float | None = Field(default=None, ge=1, le=1e9)
    min_distinct: float | None = Field(default=None, ge=0, le=1)
    min_words: int | None = Field(default=None, ge=0, le=10**6, description="In the row's text, after trimming.")
    max_words: int | None = Field(default=None, ge=1, le=10**6)

    @model_validator(mode="after")
    def _check_lengths(self) -> Self:
        if (self.min_words or 0) > (self.max_words or math.inf):
            raise refuse("min_words", f"is above max_words, {self.max_words}. Lower it or raise that.")
        return self


class DatasetSpec(Request):
    """Joins the samples of `generate` jobs into a dataset that never changes."""

    name: Name
    jobs: list[Name] = Field(min_length=1, max_length=limits.DATASET_JOBS, description="Their ids.")
    text_from: Literal["full", "completion"] | None = Field(
        default=None, description="By default `completion`, but `full` to `continue` a prompt that is no chat."
    )
    label_map: dict[str, Name | None] = Field(
        default={}, description="A condition's label, if it is not its name; null leaves the condition out."
    )
    filters: Filters = Field(default_factory=Filters)
    trim_to_sentence: bool = Field(default=False, description="End each completion at its last whole sentence.")
    rescore: bool = Field(default=True, description="Have the model score each trimmed text as it now stands.")
    dedupe: Literal["none", "exact", "near"] = Field(default="exact", description="Compares completions.")
    balance: bool = Field(default=False, description="Give every label as many rows as the smallest has.")
    per_label: int | None = Field(default=None, ge=1, le=limits.DATASET_SAMPLES, description="Across all splits.")
    top_up: bool = Field(default=False, description="Generate more until each label has `per_label` rows.")
    top_up_rounds: int = Field(default=5, ge=1, le=20, description="The most times to do so.")
    splits: Shares = Field(default={"train": 1.0})
    split_by: Literal["prompt", "sample"] = Field(default="prompt", description="What stays together in one split.")
    seed: int = Field(default=0, ge=0, le=2**53 - 1)
    test_file: FileInPlace = Field(default=None, exclude=True, description="In place of `test`.")
    test: TestRows = Field(default=[])

    @model_validator(mode="after")
    def _check(self) -> Self:
        refuse_repeats(self.jobs, "jobs[{}]")
        if self.top_up and self.per_label is None:
            raise refuse("per_label", 'is required with "top_up". Give the number of rows that each label needs.')
        return self

    def total(self) -> int:
        """The size of its own work. The store adds its jobs' samples."""
        return 0

    def label_of(self, condition: str) -> str | None:
        return self.label_map.get(condition, condition)


class DatasetRow(BaseModel):
    text: str
    label: str
    split: str
    job: str
    index: int = Field(description="The sample's, in that job.")
    model: str
    condition: str
    prompt_id: str
    prompt: str
    metadata: dict[str, Any]
    scores: Scores = Field(description="Of its completion as trimmed, unless `rescore` was off.")
    source: str | None = Field(default=None, exclude_if=is_none, description="What it responds to, rewrites or fills.")
    source_label: str | None = Field(default=None, exclude_if=is_none)


class DatasetSummary(BaseModel):
    id: str
    name: str
    job: str = Field(description="The one that built it.")
    created_at: datetime
    version: int = 1
    parent: str | None = Field(default=None, description="The version before, which may have been deleted.")
    rows: int
    labels: dict[str, int]
    splits: dict[str, int]


class Dataset(DatasetSummary):
    spec: dict[str, Any]
    sources: dict[str, Resolved] = Field(description="The `resolved` of each job that it read, by id.")
    report: dict[str, Any]
    warnings: list[str]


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
        sources = [Source(job_id, deployment.generate_spec(job_id)) for job_id in spec.jobs]
        _check_sources(spec, sources)
        warnings = [*_relabel_avoided(spec, sources), *_example_warnings(spec, sources)]
        check_test(spec.test, labels := labels_of(spec, sources), "spec.test")
        return Needs(
            jobs=spec.jobs, resolved={"seed": spec.seed}, warnings=[*warnings, *untested_warnings(spec.test, labels)]
        )

    def summary(self, job: Job) -> Iterator[str | Table]:
        return dataset_summary(job.result or {})


def dataset_summary(result: Mapping[str, Any]) -> Iterator[str | Table]:
    """The counts and the worth of the dataset that a job made."""
    report = result["report"]
    removed = ", ".join(f"{step} {count:,}" for step, count in report["removed"].items() if count)
    topped_up = f", {report['top_up']['samples']:,} of them from top-ups" if report["top_up"]["samples"] else ""
    yield (
        f"Dataset {result['dataset']}: {report['rows']:,} rows from {report['samples']:,} samples{topped_up}.\n"
        f"Removed: {removed or 'none'}."
    )
    rows = (
        [label, each["samples"], each["rows"], *each["splits"].values()] for label, each in report["labels"].items()
    )
    yield [["label", "samples", "rows", *report["splits"]], *rows]
    if "privacy" in report:
        yield privacy_in_words(report["privacy"])
    if worth := report.get("worth"):
        yield worth_in_words(worth)
        yield recall_table(worth)
        yield from worth["advice"]


def privacy_in_words(privacy: Mapping[str, int]) -> str:
    masked, dropped = privacy["masked"], privacy["dropped"]
    return (
        f"{masked:,} personal {'detail was' if masked == 1 else 'details were'} masked in the examples, and "
        f"{dropped:,} {'draft was' if dropped == 1 else 'drafts were'} dropped for repeating a detail or a passage."
    )


def check_test(test: Sequence[Example], labels: Sequence[str], field: str) -> None:
    """Refuse rows of other labels, and spell each label as the dataset does."""
    if test and not 2 <= len(labels) <= limits.LABELS:
        cause = f"needs a dataset of 2 to {limits.LABELS} labels, not {len(labels):,}"
        raise invalid(field, f"{cause}. Change the conditions or label_map, or remove it.")
    for at, row in enumerate(test):
        if (label := matching_label(row.label, labels)) is None:
            raise invalid(f"{field}[{at}].label", other_label(row.label, labels))
        row.label = label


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


def labels_of(spec: DatasetSpec, sources: Sequence[Source]) -> list[str]:
    labels = (spec.label_of(condition) for source in sources for condition in source.prompts_by_condition)
    return list(dict.fromkeys(filter(None, labels)))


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


def too_few_to_split(shares: Mapping[str, float], count: int, unit: str) -> InvalidInput:
    fix = 'Add more, or set "split_by": "sample".' if unit == "prompts" else "Add more, or ask for fewer splits."
    return invalid("spec.splits", f"{len(shares)} splits need as many different {unit}, not {count}. {fix}")
