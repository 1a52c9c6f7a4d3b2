"""The spec of a `build_dataset` job, and the fields that other makers of datasets share with it."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from pplm.errors import InvalidInput, invalid, quoted
from pplm.spec import limits
from pplm.spec.datasets.examples import Example
from pplm.spec.datasets.labels import refuse_other_labels
from pplm.spec.fields import Name, Request, refuse, refuse_repeats, text_as_number
from pplm.spec.files import FileField, FileInPlace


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
    extends: Name | Literal[False] | None = Field(
        default=None,
        description="The id of the dataset to grow. By default the newest of this `name` whose jobs are all among "
        "these. False starts afresh.",
    )
    partial: bool = Field(default=False, description="Take the samples that a cancelled or failed job has made.")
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
    balance_by: Name | None = Field(
        default=None, description="A key of the prompts' `metadata`. Within each label, its values get equal shares."
    )
    per_label: int | None = Field(
        default=None, ge=1, le=limits.DATASET_SAMPLES, description="Across all splits, with old rows but not rejected."
    )
    top_up: bool = Field(default=False, description="Generate more until each label has `per_label` rows.")
    top_up_rounds: int = Field(default=5, ge=1, le=20, description="The most times to do so.")
    splits: Shares = Field(default={"train": 1.0})
    split_by: Literal["prompt", "sample"] = Field(default="prompt", description="What stays together in one split.")
    seed: int = Field(default=0, ge=0, le=2**53 - 1)
    test_file: FileInPlace = Field(default=None, exclude=True, description="In place of `test`.")
    test: TestRows = Field(default=[])

    @field_validator("extends", mode="wrap")
    @classmethod
    def _one_error(cls, given: Any, check: Any) -> Any:
        try:
            return check(given)
        except ValueError:
            raise refuse("", "must be a dataset's id, or false to start afresh.") from None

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


def check_test(test: Sequence[Example], labels: Sequence[str], field: str) -> None:
    """Refuse rows of other labels, and spell each label as the dataset does."""
    if test and not 2 <= len(labels) <= limits.LABELS:
        cause = f"needs a dataset of 2 to {limits.LABELS} labels, not {len(labels):,}"
        raise invalid(field, f"{cause}. Change the conditions or label_map, or remove it.")
    refuse_other_labels(test, labels, field, invalid)


def too_few_to_split(shares: Mapping[str, float], count: int, unit: str) -> InvalidInput:
    fix = 'Add more, or set "split_by": "sample".' if unit == "prompts" else "Add more, or ask for fewer splits."
    return invalid("spec.splits", f"{len(shares)} splits need as many different {unit}, not {count}. {fix}")
