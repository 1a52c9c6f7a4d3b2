"""Attribute models as users define them, and as a condition names them."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, model_validator

from pplm.errors import quoted
from pplm.spec import limits
from pplm.spec.fields import Name, Request, refuse, refuse_repeats
from pplm.spec.files import FileReference, refuse_unread


def _attribute_name(name: str) -> str:
    # A name is part of a URL and of a score's key, where ":" and "[" have meanings.
    if not re.fullmatch(r"\w[\w. -]*", name):
        raise refuse("", f'{quoted(name)} is no valid name. Start with a letter or digit; add spaces, "_", "." or "-".')
    return name


def _word(word: str) -> str:
    if not word.strip():
        raise refuse("", "is blank. Give a word or remove it.")
    return word.strip()


AttributeName = Annotated[str, Field(min_length=1, max_length=100), AfterValidator(_attribute_name)]
Word = Annotated[str, Field(max_length=limits.WORD_CHARACTERS), AfterValidator(_word)]
Words = Annotated[list[Word], Field(min_length=1, max_length=limits.WORDS, fail_fast=True)]
_Numbers = Annotated[list[Annotated[float, Field(ge=-1e9, le=1e9)]], Field(fail_fast=True)]
_WeightRow = Annotated[_Numbers, Field(min_length=1, max_length=limits.HEAD_WIDTH)]


class Attribute(Request):
    """One attribute to steer by: a stored or built-in `name`, or an inline bag of `words`."""

    name: AttributeName | None = Field(default=None, description="With `words`, it only names the bag's score.")
    words: Words | None = Field(default=None, description="Words and phrases of an inline bag.")
    label: Name | None = Field(default=None, description="The class of a head to steer by.")
    version: int | None = Field(default=None, ge=0, le=10**9, description="By default the newest at submission.")
    weight: float = Field(default=1.0, ge=0.001, le=1000, description="Its pull against the condition's others.")
    direction: Literal["toward", "away"] = "toward"

    @model_validator(mode="after")
    def _check_kind(self) -> Self:
        if self.name is None and self.words is None:
            raise refuse("", 'needs a "name", such as "space", or a list of "words".')
        for field in ("label", "version"):
            if self.words is not None and getattr(self, field) is not None:
                raise refuse(field, 'does not apply to an inline bag. Remove it, or remove "words".')
        return self


def key_as_attribute(value: Any) -> Any:
    """The fields of an attribute that is given as `name` or `name:label`."""
    return dict(zip(("name", "label"), value.split(":", 1), strict=False)) if isinstance(value, str) else value


class NewAttribute(Request):
    """An attribute model to store: a bag (`words`) or a linear head (`model`, `labels`, `weight`, `bias`)."""

    model_config = ConfigDict(json_schema_extra={"examples": [{"name": "sea", "words": ["ocean", "tide", "sailor"]}]})

    name: AttributeName
    words: Words | None = None
    file: Annotated[FileReference | None, BeforeValidator(refuse_unread)] = Field(
        default=None, exclude=True, description="In place of `words`."
    )
    model: Name | None = Field(default=None, description="The model whose mean hidden state the head reads.")
    labels: list[Name] | None = Field(default=None, min_length=2, max_length=limits.LABELS)
    weight: list[_WeightRow] | None = Field(default=None, max_length=limits.LABELS, description="A row per label.")
    bias: _Numbers | None = Field(default=None, description="A number per label.")

    @model_validator(mode="after")
    def _check_shape(self) -> Self:
        for field in ("model", "labels", "weight", "bias"):
            given = getattr(self, field) is not None
            if given and self.words is not None:
                raise refuse(field, 'belongs to a head, but "words" makes this a bag. Remove one.')
            if not given and self.words is None:
                raise refuse(field, 'is required for a head. For a bag, give "words" instead.')
        if self.labels is None or self.weight is None or self.bias is None:
            return self
        refuse_repeats(self.labels, "labels[{}]")
        for field, count in (("weight", len(self.weight)), ("bias", len(self.bias))):
            if count != len(self.labels):
                raise refuse(field, f"has {count} entries for {len(self.labels)} labels. Give one for each label.")
        for position, row in enumerate(self.weight):
            if len(row) != len(self.weight[0]):
                raise refuse(f"weight[{position}]", f"has {len(row)} numbers. Give {len(self.weight[0])}, as in row 0.")
        return self
