"""A bag of words: the attribute of a text that holds some of them."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple, Self

import numpy as np
from pydantic import AfterValidator, Field

from pplm.errors import invalid, quoted
from pplm.spec import limits
from pplm.spec.attributes.base import AttributeModel, Definition, JobContext, Texts
from pplm.spec.fields import Request, refuse

if TYPE_CHECKING:
    from torch import Tensor

    from pplm.models.base import Backbone
    from pplm.spec.generation.generate import GenerateSpec
    from pplm.spec.generation.uses import Use
    from pplm.steering.adaptive.guide import Guide

_WORDS_SHOWN = 20
# A letter or digit of a script that sets words apart. In Thai, kana, Chinese and Hangul a word may touch the next.
_LETTER = r"[^\W\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]"
_UNSPACED = re.compile(rf"(?!{_LETTER})\w")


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

    def load(self, job: JobContext) -> Bag:
        return Bag(job.backbone, self.words)


class Forms(NamedTuple):
    """The ways that a bag's words can be spelt in tokens."""

    tokens: Tensor  # [forms, longest + 1], padded with -1
    words: Tensor  # [forms], the number of each one's word
    opens_with_fragment: Tensor  # [forms], whether the first token is less than a word
    may_run_on: Tensor  # [forms], whether it takes several tokens, in a script that sets words apart


class Bag(AttributeModel):
    """The paper's simplest attribute model (section 4.2)."""

    def __init__(self, backbone: Backbone[Any], words: Sequence[str]) -> None:
        super().__init__(backbone)
        self.words, self._encode = words, backbone.encode

    @cached_property
    def _spellings(self) -> list[list[int]]:
        return self._encode([f" {word}" for word in self.words])

    @cached_property
    def single_tokens(self) -> Tensor:
        """The words of one token, repeats included, which are all that the published method uses."""
        tokens = [spelling[0] for spelling in self._spellings if len(spelling) == 1]
        return self.tensor(np.array(tokens, np.int64))

    @cached_property
    def whole_tokens(self) -> Tensor:
        """The words of one token, and those of four letters or more within phrases."""
        parts = [part for word in self.words for part in word.split() if part == word or len(part) > 3]
        spellings = self._encode([f" {part}" for part in parts]) if parts else []
        tokens = [spelling[0] for spelling in spellings if len(spelling) == 1]
        return self.tensor(np.array(tokens, np.int64))

    @cached_property
    def fragmented_words(self) -> list[str]:
        """The words and phrases of which some part takes several tokens."""
        spellings = dict(zip(self.words, self._spellings, strict=True))
        return [word for word, spelling in spellings.items() if len(spelling) > len(word.split())]

    def longer_words(self) -> list[str]:
        """The words and phrases of more than one token."""
        return [word for word, spelling in zip(self.words, self._spellings, strict=True) if len(spelling) != 1]

    def known_longer_words(self) -> list[str]:
        """Those of the longer words that are in a script that the model has more than single letters of."""
        spellings = zip(self.words, self._spellings, strict=True)
        return [word for word, spelling in spellings if 1 < len(spelling) <= len(word) * 2 / 3]

    @cached_property
    def forms(self) -> Forms:
        """Each word as typed and, where they take one token, its capitalised form and its plural."""
        found: dict[tuple[int, ...], tuple[int, bool, bool]] = {}
        numbers: dict[str, int] = {}
        typed = self._encode([word if _UNSPACED.match(word) else f" {word}" for word in self.words])
        openings = self._encode([f" {word.split()[0]}" for word in self.words])
        capitalised = self._encode([f" {word[0].upper()}{word[1:]}" for word in self.words])
        plural = self._encode([f" {word}s" for word in self.words])
        for word, spelling, opening, *variants in zip(self.words, typed, openings, capitalised, plural, strict=True):
            number = numbers.setdefault(word.casefold(), len(numbers))
            for form in (spelling, *(variant for variant in variants if len(variant) == 1)):
                found.setdefault(
                    tuple(form),
                    (number, len(form) > 1 and len(opening) > 1, len(form) > 1 and not _UNSPACED.match(word[-1])),
                )
        width = max(map(len, found)) + 1
        tokens = [form + (-1,) * (width - len(form)) for form in found]
        facts = zip(*found.values(), strict=True)
        return Forms(*map(self.tensor, (tokens, *facts)))

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        words = sorted({_plain(word) for word in self.words}, key=len, reverse=True)
        return re.compile(rf"(?<!{_LETTER})({'|'.join(map(re.escape, words))})(?:e?s)?(?!{_LETTER})")

    def score(self, texts: Texts) -> list[float]:
        return list(map(self.score_text, texts.completions))

    def score_text(self, text: str) -> float:
        """1 − 2⁻ⁿ for n different words of the bag, in any case, singular or plural."""
        return 1 - 0.5 ** len(set(self._pattern.findall(_plain(text))))

    @cached_property
    def _is_cued(self) -> bool:
        from pplm.steering.adaptive.bag_guides import is_cued

        return is_cued(self)

    @cached_property
    def _with_cue(self) -> Bag:
        """Itself, counting the cache in which the model reads keywords."""
        bag = copy(self)
        bag.extra_caches = 1
        return bag

    def guide(self, toward: bool) -> type[Guide]:
        from pplm.steering.adaptive.bag_guides import AwayFromBag, TowardBag, knows_words
        from pplm.steering.adaptive.cued_bag import CuedBag
        from pplm.steering.adaptive.diversion import DivertFromBag

        if toward:
            return CuedBag if self._is_cued else TowardBag
        return DivertFromBag if knows_words(self) else AwayFromBag

    def target_tokens(self) -> Tensor:
        return self.single_tokens

    def for_steering(self, spec: GenerateSpec) -> Bag:
        """Itself, less its longer words where tokens are drawn out of order and would not land side by side."""
        if spec.decoding.order == "forward":
            avoids = any(each.direction == "away" for condition in spec.conditions for each in condition.attributes)
            return self._with_cue if self._is_cued or avoids else self
        longer = set(self.longer_words())
        return Bag(self.backbone, [word for word in self.words if word not in longer])

    def warnings(self, use: Use, spec: GenerateSpec) -> Iterator[str]:
        method, order = spec.conditions[use.condition].steering.method, spec.decoding.order
        limit = '"original"' if method == "original" else order != "forward" and f'the order "{order}"'
        if limit and (dropped := self.longer_words()):
            if len(dropped) == len(self.words):
                raise invalid(
                    use.field,
                    f"every word takes several tokens, and {limit} steers by single tokens only. "
                    'Add shorter words, or use method "adaptive" in the forward order.',
                )
            shown = ", ".join(map(quoted, dropped[:_WORDS_SHOWN])) + (", …" if len(dropped) > _WORDS_SHOWN else "")
            yield f"{limit} takes single tokens, so {quoted(use.key)} loses {len(dropped)} of its words: {shown}."


def _plain(text: str) -> str:
    return " ".join(text.casefold().split())
