"""Rules that a text must keep."""

import json
import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from pplm.errors import quoted
from pplm.spec import limits
from pplm.spec.constraints.grammar import BadGrammar, Grammar, regex_grammar, schema_grammar
from pplm.spec.fields import Request, is_none, refuse, scalar_as_text
from pplm.text.words import count_words, folded, holds

_Phrase = Annotated[
    str,
    Field(min_length=1, max_length=limits.WORD_CHARACTERS),
    BeforeValidator(scalar_as_text, json_schema_input_type=str | int),
]
Phrases = Annotated[list[_Phrase], Field(max_length=limits.INCLUDED, fail_fast=True)]


class Constraints(Request):
    """What every text holds and lacks, its length and its form. Words are matched whole, in any letter case."""

    include: Phrases = Field(default=[], description="Each of these.")
    exclude: list[_Phrase] = Field(default=[], max_length=limits.EXCLUDED, description="None of these.")
    min_words: int | None = Field(default=None, ge=0, le=limits.TEXT_WORDS)
    max_words: int | None = Field(default=None, ge=1, le=limits.TEXT_WORDS)
    regex: str | None = Field(
        default=None,
        min_length=1,
        max_length=limits.REGEX_CHARACTERS,
        exclude_if=is_none,
        description="The whole text matches it.",
    )
    json_schema: dict[str, Any] | None = Field(
        default=None, exclude_if=is_none, description="The text is JSON that it accepts."
    )

    @model_validator(mode="after")
    def _check_alone(self) -> Self:
        if self.regex and self.json_schema is not None:
            raise refuse("regex", 'does not go with json_schema. Remove one; a schema\'s strings may have a "pattern".')
        if len(json.dumps(self.json_schema, ensure_ascii=False)) > limits.SCHEMA_CHARACTERS:
            raise refuse("json_schema", f"has more than {limits.SCHEMA_CHARACTERS:,} characters. Shorten it.")
        try:
            self.grammar()
        except BadGrammar as error:
            raise refuse("regex" if self.regex else "json_schema", str(error)) from None
        self.check()
        return self

    def check(self, path: str = "") -> None:
        """Refuse fields that contradict each other. path: what stands before their names."""
        most = self.max_words or math.inf
        if (self.min_words or 0) > most:
            raise refuse(f"{path}min_words", f"is above max_words, {self.max_words}. Lower it or raise that.")
        for at, phrase in enumerate(self.include):
            if banned := _first_held(as_compared(phrase), self.exclude):
                raise refuse(f"{path}include[{at}]", f"holds {quoted(banned)}, which is in exclude. Remove one.")
            if self.regex and not regex_grammar(self.regex).may_hold(phrase.split()[0]):
                raise refuse(f"{path}include[{at}]", "is in no text that regex matches. Change one.")
        if (needed := len(set(filter(count_words, folded(" ".join(self.include)).split())))) > most:
            fix = "Raise it, or include fewer."
            raise refuse(f"{path}max_words", f"is less than the {needed} words in include. {fix}")

    @classmethod
    def merged(cls, *layers: "Constraints | None") -> "Constraints | None":
        """Later ones add their phrases, and replace what else they give. None if they ask for nothing."""
        fields: dict[str, Any] = {}
        for layer in filter(None, layers):
            for name, value in layer:
                if isinstance(value, list):
                    fields[name] = list(dict.fromkeys([*fields.get(name, ()), *value]))
                elif value is not None:
                    fields |= {"regex": None, "json_schema": None} if name in ("regex", "json_schema") else {}
                    fields[name] = value
        return cls.model_construct(**fields) if any(value or value == {} for value in fields.values()) else None

    def grammar(self) -> Grammar | None:
        if self.json_schema is not None:
            return schema_grammar(json.dumps(self.json_schema))
        return regex_grammar(self.regex) if self.regex else None

    def violated(self, text: str) -> Iterator[str]:
        """The names of the fields that `text` breaks."""
        plain, words = folded(text), count_words(text)
        if not all(holds(plain, as_compared(phrase)) for phrase in self.include):
            yield "include"
        if _first_held(plain, self.exclude):
            yield "exclude"
        if words < (self.min_words or 0):
            yield "min_words"
        if words > (self.max_words or words):
            yield "max_words"
        if (grammar := self.grammar()) and not grammar.matches(text):
            yield "json_schema" if grammar.is_json else "regex"


@lru_cache(4 * limits.EXCLUDED)
def as_compared(phrase: str) -> str:
    return folded(phrase).strip()


def _first_held(plain: str, phrases: Sequence[str]) -> str | None:
    return next((phrase for phrase in phrases if holds(plain, as_compared(phrase))), None)
