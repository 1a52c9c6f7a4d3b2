"""A task: what one text is and what each label means. The specs of `synthesize` and `label` are tasks."""

import textwrap
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from pplm.spec import limits
from pplm.spec.datasets.build import Shares, TestRows
from pplm.spec.datasets.examples import Example
from pplm.spec.datasets.labels import described, listed, refuse_other_labels
from pplm.spec.fields import Name, Request, refuse
from pplm.spec.files import FileInPlace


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
    test_file: FileInPlace = Field(default=None, exclude=True, description="In place of `test`.")
    test: TestRows = Field(default=[])
    name: Name = Field(default_factory=str, description="The dataset's. By default the start of `about`.")
    seed: int = Field(default=0, ge=0, le=2**53 - 1)
    splits: Shares = Field(default={"train": 1.0})

    @field_validator("about")
    @classmethod
    def _refuse_blank(cls, about: str) -> str:
        if not any(map(str.isalnum, about)):
            raise refuse("", 'is empty. Say what one text is, such as "a short review of a restaurant".')
        return about.strip()

    @model_validator(mode="after")
    def _complete_labels(self) -> Self:
        given = {field: rows for field, rows in self.labelled().items() if field != "test"}
        names = dict.fromkeys(row.label for rows in given.values() for row in rows if row.label)
        field = "labels" if self.labels or not names else next(field for field, rows in given.items() if rows)
        self.labels = self.labels or described([name for name in names if name not in self.unexplained_labels()], field)
        if not self.labels:
            raise refuse(field, "is required. Give each label with what it means, or give examples that have labels.")
        if len(self.labels) == 1:
            raise refuse(field, f"{listed(list(self.labels))} is the only label, and a classifier needs two. Add one.")
        for field, rows in self.labelled().items():
            refuse_other_labels(rows, self.meanings(), field)
        self.name = self.name or textwrap.wrap(self.about, 60)[0]
        return self

    def labelled(self) -> dict[str, Any]:
        """Its lists of rows that may have labels, by field."""
        return {"examples": self.examples, "test": self.test}

    def unexplained_labels(self) -> list[str]:
        """Those that it has beside `labels`."""
        return []

    def meanings(self) -> dict[str, str]:
        return self.labels | {name: name for name in self.unexplained_labels()}
