"""A bag of words: the attribute of a text that holds some of them."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field

from pplm.spec import limits
from pplm.spec.attributes.base import Definition
from pplm.spec.fields import Request, refuse


def _word(word: str) -> str:
    if not word.strip():
        raise refuse("", "is blank. Give a word or remove it.")
    return word.strip()


class BagFields(Request):
    words: list[Annotated[str, Field(max_length=limits.WORD_CHARACTERS), AfterValidator(_word)]] = Field(
        min_length=1, max_length=limits.WORDS, fail_fast=True, description="The words and phrases of a bag."
    )


@dataclass(frozen=True)
class BagDefinition(Definition):
    kind, noun, Fields = "bag", "a bag of words", BagFields
    methods = ("adaptive", "original")

    words: tuple[str, ...]

    def to_bytes(self) -> bytes:
        return json.dumps(self.words).encode()

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        return cls(tuple(json.loads(data)))

    def to_pin(self, is_stored: bool) -> dict[str, Any]:
        return {"words": self.words}

    @classmethod
    def from_pin(cls, pin: Mapping[str, Any]) -> Self | None:
        return cls(tuple(pin["words"])) if "words" in pin else None
