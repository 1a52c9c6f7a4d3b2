"""A described attribute: a few words that say what a text is like, which the language model itself interprets."""

from dataclasses import dataclass
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from pplm.spec.attributes.base import Definition
from pplm.spec.fields import Request, refuse

MAX_CHARACTERS = 500
MAX_RIVALS = 8


def _description(text: str) -> str:
    if not any(map(str.isalnum, text)):
        raise refuse("", 'is empty. Say what the text should be, such as "a sarcastic remark".')
    return " ".join(text.split())


Description = Annotated[str, Field(max_length=MAX_CHARACTERS), AfterValidator(_description)]


class DescribedFields(Request):
    description: Description = Field(description='What a text with the attribute is, such as "a sarcastic remark".')
    against: list[Description] = Field(
        default=[], max_length=MAX_RIVALS, description='What to tell it apart from, such as "a sincere remark".'
    )

    @model_validator(mode="after")
    def _check_rivals(self) -> Self:
        for at, rival in enumerate(self.against):
            if rival.casefold() == self.description.casefold():
                raise refuse(f"against[{at}]", "is the description itself, so the two would cancel. Change one.")
        return self


@dataclass(frozen=True)
class DescribedDefinition(Definition):
    kind, noun, Fields = "described", "a described attribute", DescribedFields
    takes_trained_models = False

    description: str
    against: tuple[str, ...] = ()
