"""A dataset and its rows, as they are reported."""

from datetime import datetime
from typing import Any, NamedTuple

from pydantic import BaseModel, Field
from pydantic.json_schema import SkipJsonSchema

from pplm.spec.fields import is_none
from pplm.spec.resolved import Resolved
from pplm.spec.sample import Scores


class DatasetRow(BaseModel):
    text: str
    label: str
    confidence: float | None = Field(
        default=None,
        exclude_if=is_none,
        description="Of a `label` job's label. It is 1 only if a person gave that. A written row has none.",
    )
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


class LeftOut(NamedTuple):
    """A row that an earlier version had."""

    job: str
    sample: int  # its index
    split: str
    is_barred: bool  # a person rejected or changed it, so its sample must not become a row again


class DatasetSummary(BaseModel):
    id: str
    name: str
    job: str = Field(description="The one that built it.")
    metadata: dict[str, Any] = Field(default={}, description="That job's, over that of the version before.")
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
    left_out: SkipJsonSchema[list[Any] | None] = Field(default=None, exclude=True)  # each a LeftOut
    next_row: SkipJsonSchema[int] = Field(default=0, exclude=True)  # no version has had this id or a higher one

    @property
    def knows_left_out(self) -> bool:
        """A version that was stored before 0.9.0 does not."""
        return self.left_out is not None or self.parent is None

    @property
    def kind(self) -> str:
        """Of the job that made its first version."""
        return "label" if self.has_real_texts else "synthesize" if "about" in self.spec else "build_dataset"

    @property
    def has_real_texts(self) -> bool:
        """Whether it has the user's own texts, which a `label` job was given."""
        return "labelling" in self.report

    @property
    def encoder(self) -> tuple[str, str]:
        """The name and revision of the one that embedded its real texts, as it must any that join them."""
        first = next(iter(self.sources.values()))
        return first["model"], str(first["model_revision"])
