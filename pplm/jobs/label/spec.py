"""What a `label` job takes."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, ConfigDict, Field, model_validator

from pplm.datasets.wording import dataset_summary
from pplm.datasets.worth import task_warnings
from pplm.errors import quoted
from pplm.jobs.deployment import Deployment
from pplm.jobs.kind import Kind, Needs
from pplm.jobs.synthesize.spec import SynthesizeSpec
from pplm.spec import limits
from pplm.spec.datasets.build import TEST_FILE
from pplm.spec.datasets.labels import label_key
from pplm.spec.datasets.task import TaskSpec
from pplm.spec.fields import Label, Metadata, Request, is_none, refuse
from pplm.spec.files import FileField, FileInPlace, optional_in_schema
from pplm.spec.generation.prompts import text_as_prompt
from pplm.spec.job import Job, Submitted, Table
from pplm.text.words import dedup_key

_FEWEST_TEXTS = 5
_TEXTS_A_LABEL = 10  # below which it has little to learn from


class OwnText(Request):
    text: str = Field(default="", max_length=limits.PROMPT_CHARACTERS, description="One that is blank is skipped.")
    label: Label | None = Field(default=None, exclude_if=is_none, description="It is kept, and learnt from.")
    metadata: Metadata = Field(default_factory=dict, exclude_if=lambda metadata: not metadata)


class LabelSpec(TaskSpec):
    """Gives each text one of the labels, and makes a dataset of them. A task's fields for `synthesize` are ignored."""

    model_config = ConfigDict(json_schema_extra=optional_in_schema("texts"))

    texts_file: FileInPlace = Field(default=None, exclude=True, description="In place of `texts`.")
    texts: list[Annotated[OwnText, BeforeValidator(text_as_prompt, json_schema_input_type=str | OwnText)]] = Field(
        max_length=limits.FILE_ROWS, fail_fast=True
    )
    other: Label | None = Field(default=None, description="One more label, for texts that fit none of `labels`.")
    language: str | None = Field(
        default=None, pattern="^[a-z]{2}$", description="The texts', such as `de`. By default it is detected."
    )

    @model_validator(mode="before")
    @classmethod
    def _ignore_synthesis(cls, data: Any) -> Any:
        """So that one task's file serves both commands."""
        foreign = SynthesizeSpec.model_fields.keys() - cls.model_fields.keys()
        return {name: data[name] for name in data if name not in foreign} if isinstance(data, dict) else data

    @model_validator(mode="after")
    def _check_texts(self) -> Self:
        if twin := next((each for each in self.labels if label_key(each) == label_key(self.other or "")), None):
            raise refuse("other", f"{quoted(twin)} is in labels too. Remove it there, since it needs no meaning.")
        if (count := self.different_texts()) < (fewest := max(_FEWEST_TEXTS, len(self.labels), len(self.splits))):
            cause = f"has too few different texts to learn from: {count}"
            raise refuse("texts", f"{cause}. Give at least {fewest}, and if you can, hundreds.")
        return self

    def labelled(self) -> dict[str, Any]:
        return super().labelled() | {"texts": self.texts}

    def unexplained_labels(self) -> list[str]:
        return [self.other] if self.other else []

    def different_texts(self) -> int:
        return len({dedup_key(each.text) for each in self.texts} - {""})

    def total(self) -> int:
        return len(self.texts)


class NewLabelJob(Submitted):
    kind: Literal["label"]
    spec: LabelSpec


class LabelTexts(Kind[LabelSpec]):
    body = NewLabelJob
    files = (
        FileField("texts_file", "texts", "texts", recorded_as="texts_file"),
        FileField("file", "examples", "labelled"),
        TEST_FILE,
    )
    unit = "texts"
    activity = "labelling"
    output = "dataset"

    def admit(self, spec: LabelSpec, deployment: Deployment) -> Needs:
        warnings = list(task_warnings(spec))
        if (count := spec.different_texts()) < _TEXTS_A_LABEL * len(spec.labels):
            warnings.append(
                f"{count:,} different texts are few for {len(spec.labels)} labels, so expect mistakes. Add more."
            )
        return Needs(resolved={"seed": spec.seed, "attributes": {}}, warnings=warnings)

    def summary(self, job: Job) -> Iterator[str | Table]:
        return dataset_summary(job.result or {})
