"""Rules that a text must keep."""

import math
import re
import unicodedata
from collections.abc import Iterator
from functools import lru_cache
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from pplm.errors import quoted
from pplm.spec import limits
from pplm.spec.fields import Request, refuse, scalar_as_text

# Thai, Chinese and Japanese put no spaces between words, so their letters never continue a neighbouring word.
_LETTER = r"[^\W\u0e00-\u0e7f\u2e80-\u9fff]"
_Phrase = Annotated[
    str,
    Field(min_length=1, max_length=limits.WORD_CHARACTERS),
    BeforeValidator(scalar_as_text, json_schema_input_type=str | int),
]


class Constraints(Request):
    """What every text holds and lacks, and its length. Words are matched whole, in any letter case."""

    include: list[_Phrase] = Field(default=[], max_length=limits.INCLUDED, description="Each of these.")
    exclude: list[_Phrase] = Field(default=[], max_length=limits.EXCLUDED, description="None of these.")
    min_words: int | None = Field(default=None, ge=0, le=limits.TEXT_WORDS)
    max_words: int | None = Field(default=None, ge=1, le=limits.TEXT_WORDS)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unsupported(cls, data: Any) -> Any:
        for name in ("regex", "json_schema"):
            if isinstance(data, dict) and name in data:
                raise refuse(name, "is not supported yet. Use include, exclude, min_words or max_words.")
        return data

    @model_validator(mode="after")
    def _refuse_contradictions(self) -> Self:
        most = self.max_words or math.inf
        if (self.min_words or 0) > most:
            raise refuse("min_words", f"is above max_words, {self.max_words}. Lower it or raise that.")
        for at, phrase in enumerate(self.include):
            if banned := next((each for each in self.exclude if _holds(_folded(phrase), each)), None):
                raise refuse(f"include[{at}]", f"holds {quoted(banned)}, which is in exclude. Remove one.")
        if (needed := len(set(_folded(" ".join(self.include)).split()))) > most:
            raise refuse("max_words", f"is less than the {needed} words in include. Raise it, or include fewer.")
        return self

    def violated(self, text: str) -> Iterator[str]:
        """The names of the fields that `text` breaks."""
        folded, words = _folded(text), len(text.split())
        if not all(_holds(folded, phrase) for phrase in self.include):
            yield "include"
        if any(_holds(folded, phrase) for phrase in self.exclude):
            yield "exclude"
        if words < (self.min_words or 0):
            yield "min_words"
        if words > (self.max_words or words):
            yield "max_words"


def _folded(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().replace("’", "'").split())


def _holds(folded_text: str, phrase: str) -> bool:
    return _pattern(phrase).search(folded_text) is not None


@lru_cache(limits.INCLUDED + limits.EXCLUDED)
def _pattern(phrase: str) -> re.Pattern[str]:
    folded = _folded(phrase)
    before = f"(?<!{_LETTER})" if re.match(_LETTER, folded[:1]) else ""
    after = f"(?!{_LETTER})" if re.match(_LETTER, folded[-1:]) else ""
    return re.compile(before + re.escape(folded) + after)
