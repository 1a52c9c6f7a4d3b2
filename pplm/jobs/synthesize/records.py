"""What a job's chunks store. A later release must still read it."""

from collections import Counter
from itertools import islice
from typing import NamedTuple, Self

from pydantic import AliasChoices, BaseModel, ConfigDict, Field, JsonValue

from pplm.jobs.pipeline import Step
from pplm.jobs.synthesize.selection import Selection
from pplm.privacy.details import Detail
from pplm.spec.sample import Sample


class StoredDraft(BaseModel):
    label: str
    fault: str | None  # why it was dropped
    sample: Sample | None = None  # if it was not. It has no index yet.


class Record(BaseModel):
    """Of the chunk that reads the real texts, of that in which the writer prepares, or of one that writes."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    selection: Selection | None = None
    details: list[list[Detail]] | None = None  # of the texts that are read
    notes: JsonValue = Field(default=None, validation_alias=AliasChoices("notes", "lexicons"))  # the writer's
    neighbours: list[str] = []
    translations: dict[str, str] = {}  # of the built-in answers
    masked: int | None = None  # personal details
    masks: list[tuple[int, list[Detail]]] = []  # those of the first few texts that have any, by their places
    candidates: list[StoredDraft] = []
    sketches: bytes = b""  # of those that have a sample
    tokens: Counter[str] = Counter()  # that a remote model has read and written
    seconds: float = 0  # of work that a whole job would have, in the measure of a preview's

    def to_bytes(self) -> bytes:
        return self.model_dump_json(exclude_defaults=True).encode()


class Setup(NamedTuple):
    """The records that all drafts start from, as far as they are made."""

    read: Record | None
    prepared: Record | None

    @classmethod
    def of(cls, step: Step) -> Self:
        first, second, *_ = *map(Record.model_validate_json, islice(step.checkpoints(), 2)), None, None
        return cls(first, first if first and first.notes is not None else second)
