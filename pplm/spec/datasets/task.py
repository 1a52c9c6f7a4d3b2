"""A task: what one text is and what each label means. The specs of `synthesize` and `label` are tasks."""

import textwrap
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from pplm.errors import quoted
from pplm.spec import limits
from pplm.spec.datasets.build import TEST_FILE, Shares, TestRows
from pplm.spec.datasets.examples import FEWEST_TEXTS, TEXTS_FILE, Example, OwnText, OwnTexts, refuse_few_texts
from pplm.spec.datasets.labels import described, label_key, listed, refuse_other_labels
from pplm.spec.fields import Label, Name, Request, refuse
from pplm.spec.files import FileField, FileInPlace
from pplm.text.language import language_names

TASK_FILES = (TEXTS_FILE, FileField("file", "examples", "labelled"), TEST_FILE)


class TaskSpec(Request):
    about: str = Field(max_length=limits.DESCRIPTION_CHARACTERS, description="What one text is.")
    labels: Annotated[
        dict[str, str], BeforeValidator(described, json_schema_input_type=dict[str, str] | list[str | int | bool])
    ] = Field(default_factory=dict, description="What each means, or a list of names. By default the examples'.")
    file: FileInPlace = Field(default=None, exclude=True, description="In place of `examples`.")
    examples: list[Example] = Field(
        default=[],
        max_length=limits.SYNTHESIS_EXAMPLES,
        fail_fast=True,
        description="Real texts with their labels. `synthesize` writes more like them, with personal details masked.",
    )
    texts_file: FileInPlace = Field(default=None, exclude=True, description="In place of `texts`.")
    texts: OwnTexts = Field(default=[])
    other: Label | None = Field(default=None, description="One more label, for texts that fit none of `labels`.")
    language: str | None = Field(
        default=None, description="An ISO 639-1 code, such as `de`. By default that of the texts, or else of `about`."
    )
    test_file: FileInPlace = Field(default=None, exclude=True, description="In place of `test`.")
    test: TestRows = Field(default=[])
    name: Name = Field(default_factory=str, description="The dataset's. By default the start of `about`.")
    extends: Name | Literal[False] | None = Field(
        default=None, description="The id of a dataset to grow, which a job of the same kind made."
    )
    seed: int = Field(default=0, ge=0, le=2**53 - 1)
    splits: Shares = Field(default={"train": 1.0})

    @field_validator("about")
    @classmethod
    def _refuse_blank(cls, about: str) -> str:
        if not any(map(str.isalnum, about)):
            raise refuse("", 'is empty. Say what one text is, such as "a short review of a restaurant".')
        return about.strip()

    @field_validator("language")
    @classmethod
    def _refuse_unknown(cls, code: str | None) -> str | None:
        if code is None or code in language_names():
            return code
        typed = code.lower().replace("_", "-").partition("-")[0]
        meant = (each for each, name in language_names().items() if typed in (each, name.lower()))
        raise refuse("", f"{quoted(code)} is no ISO 639-1 code. Write such as {quoted(next(meant, 'de'))}.")

    @model_validator(mode="after")
    def _complete_labels(self) -> Self:
        given = {field: rows for field, rows in self.labelled().items() if field != "test"}
        names = dict.fromkeys(row.label for rows in given.values() for row in rows if row.label)
        field = "labels" if self.labels or not names else next(field for field, rows in given.items() if rows)
        self.labels = self.labels or described([name for name in names if name != self.other], field)
        if not self.labels:
            raise refuse(field, "is required. Give each label with what it means, or give examples that have labels.")
        if len(self.labels) == 1:
            raise refuse(field, f"{listed(list(self.labels))} is the only label, and a classifier needs two. Add one.")
        if twin := next((each for each in self.labels if label_key(each) == label_key(self.other or "")), None):
            raise refuse("other", f"{quoted(twin)} is in labels too. Remove it there, since it needs no meaning.")
        refuse_few_texts(self.texts, self.fewest_texts())
        for field, rows in self.labelled().items():
            refuse_other_labels(rows, self.meanings(), field)
        if not (self.name or self.extends):
            self.name = textwrap.wrap(self.about, 60)[0]
        return self

    def labelled(self) -> dict[str, Any]:
        """Its lists of rows that may have labels, by field."""
        return {"examples": self.examples, "texts": self.texts, "test": self.test}

    def real_texts(self) -> list[Example | OwnText]:
        return [*self.examples, *self.texts]

    def fewest_texts(self) -> int:
        return FEWEST_TEXTS * bool(self.texts)

    def meanings(self) -> dict[str, str]:
        """Of all its labels, with `other` last."""
        return self.labels | ({self.other: self.other} if self.other else {})
