"""Decisions on a dataset's rows, and the rows as they stand after them."""

import json
from collections.abc import Sequence
from hashlib import sha256
from typing import Annotated, Literal, Self

from pydantic import BaseModel, Field, model_validator

from pplm.spec import limits
from pplm.spec.datasets.dataset import Dataset, DatasetRow
from pplm.spec.datasets.edits import Edit
from pplm.spec.datasets.filters import RowFilter, check_among
from pplm.spec.fields import Label, Request, is_none, refuse
from pplm.spec.sample import Scores

RowStatus = Literal["undecided", "kept", "rejected"]
_NO_SCORES = Scores(perplexity=None, distinct=None, attributes={})


class Decision(Request):
    """A field that is left out stays as it is."""

    row: int = Field(ge=0, lt=2**31)
    status: RowStatus | None = Field(
        default=None, description="`kept` by default. `undecided` takes back the label and the text too."
    )
    label: Label | None = Field(default=None, exclude_if=is_none)
    text: Annotated[str, Field(max_length=limits.PROMPT_CHARACTERS)] | None = Field(default=None, exclude_if=is_none)

    @model_validator(mode="after")
    def _check(self) -> Self:
        changes = self.label is not None or self.text is not None
        if self.text is not None and not self.text.strip():
            raise refuse("text", 'is blank. Give a text, or set "status": "rejected".')
        if self.status is None and not changes:
            raise refuse("", 'decides nothing. Give a "status", a "label" or a "text".')
        if self.status == "undecided" and changes:
            raise refuse("status", 'takes back the label and the text when it is "undecided". Remove it, or them.')
        return self


class GivenDecision(Decision):
    """A decision as a reviewer sends it."""

    etag: str | None = Field(
        default=None,
        max_length=64,
        description="The row's, when you read it. Without it, only a decision of your own can be changed.",
    )


class Original(BaseModel):
    text: str
    label: str


class ReviewedRow(DatasetRow):
    """A row with its decision applied."""

    row: int = Field(description="Its id, which is the same in every version of the dataset.")
    status: RowStatus
    doubt: float | None = Field(description="From 0 to 1: how poorly its text fits its original label.")
    suggested: str | None = Field(description="The label whose other rows its original text is most like.")
    original: Original | None = Field(description="If it was relabelled or edited.")
    etag: str = Field(default="", description="Stands for its decision, and is empty if it has none.")


class Review(BaseModel):
    """Counts of a dataset's rows. Those relabelled or edited are among the kept."""

    undecided: int
    kept: int
    rejected: int
    relabelled: int
    edited: int


class DecidedRows(BaseModel):
    items: list[ReviewedRow]
    review: Review
    labels: dict[str, int] = Field(default={}, description="The rows of each, as the decisions leave them.")


class RowPage(DecidedRows):
    next: str | None
    total: int = Field(description="The rows that match.")


def changed(row: DatasetRow, label: str | None, text: str | None) -> DatasetRow:
    """The row with another label or text. An edited one has no scores, since those were of the model's text."""
    if label is not None:
        row = row.model_copy(update={"label": label, "confidence": None if row.confidence is None else 1.0})
    if text is not None and text != row.text:
        row = Edit(row.text, text).scrubbed(row).model_copy(update={"text": text, "scores": _NO_SCORES})
    return row


def is_edited(row: DatasetRow) -> bool:
    return row.scores == _NO_SCORES


def etag(decided: object) -> str:
    """A short digest of what has been decided, of one row or of a dataset. Empty if nothing has."""
    return sha256(json.dumps(decided).encode()).hexdigest()[:16] if decided else ""


def check_filter(wanted: RowFilter, dataset: Dataset) -> None:
    check_among("split", wanted.split, dataset.splits, "split of this dataset")
    check_among("label", wanted.label, dataset.labels, "label of this dataset")
    check_among("suggested", wanted.suggested, dataset.labels, "label of this dataset")


def check_labels(decisions: Sequence[Decision], dataset: Dataset, field: str) -> None:
    for at, each in enumerate(decisions):
        check_among(f"{field}[{at}].label", each.label, dataset.labels, "label of this dataset")
