"""A bag's words in a model's tokens, and the score of a text that holds some of them."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import regex
import torch
from torch import Tensor

from pplm.errors import invalid, quoted
from pplm.models.base import Backbone
from pplm.models.pretrained.stock import StockModel
from pplm.spec.generation.generate import GenerateSpec
from pplm.spec.generation.uses import Use
from pplm.steering.attribute import AttributeModel, Texts
from pplm.steering.guides.words import Ramp, WordTable
from pplm.text.words import UNSPACED

RELATED_RAMP = (2.0, 7.0)  # Words like the bag's count too, so that a text need not hold the list itself.
_FEWEST_WORD_TOKENS = 1000  # A model with fewer spells nearly every word in pieces.
_CUED_SHARE = 0.5
_WORDS_SHOWN = 20
_LETTER = rf"[^\W{UNSPACED}]"  # or digit, of a script that sets words apart
_UNSPACED = regex.compile(rf"(?!{_LETTER})\w")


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
        self.words = words
        self._related: dict[Ramp, WordTable] = {}

    def _spelt(self, words: Iterable[str]) -> list[list[int]]:
        """Each word's tokens within a sentence."""
        return self.backbone.encode([f" {word}" for word in words])

    def _single_tokens(self, words: Sequence[str]) -> Tensor:
        """The tokens of those words that take only one."""
        spellings = self._spelt(words) if words else []
        return self.tensor([spelling[0] for spelling in spellings if len(spelling) == 1]).long()

    def target_tokens(self) -> Tensor:
        """The words of one token, repeats included, which are all that the published method uses."""
        return self._single_tokens(self.words)

    @cached_property
    def whole_tokens(self) -> Tensor:
        """The words of one token, and those of four letters or more within phrases."""
        parts = [part for word in self.words for part in word.split() if part == word or len(part) > 3]
        return self._single_tokens(parts)

    @cached_property
    def longer_words(self) -> list[str]:
        """The words and phrases of more than one token."""
        return [word for word, spelling in zip(self.words, self._spelt(self.words), strict=True) if len(spelling) != 1]

    @property
    def reads_keywords(self) -> bool:
        """Whether the model can make use of keywords: a pretrained one, whose tokens are mostly whole words."""
        return isinstance(self.backbone, StockModel) and len(self.backbone.vocabulary.tokens) >= _FEWEST_WORD_TOKENS

    @property
    def is_cued(self) -> bool:
        """Whether it is read as keywords, being mostly longer words."""
        return len(self.longer_words) >= _CUED_SHARE * len(self.words) and self.reads_keywords

    def related(self, ramp: Ramp) -> WordTable:
        """The words like the bag's. Its own are left to `BagProgress`, which follows those of several tokens."""
        if ramp not in self._related:
            backbone, vocabulary = self.backbone, self.backbone.vocabulary
            is_own = torch.isin(vocabulary.tokens, self.forms.tokens[self.forms.tokens[:, 1] < 0, 0])
            table = WordTable(backbone, vocabulary.likeness(self.whole_tokens) * ~is_own, ramp)
            # The loss is how far the words' logits lie below the average word's. Unlike equation 4, it asks for the
            # whole topic and not its likeliest word, and its gradient at the hidden state is a constant.
            table.raising += (backbone.output_vectors(self.whole_tokens) - vocabulary.centre).sum(0)
            self._related[ramp] = table
        return self._related[ramp]

    @cached_property
    def topic(self) -> WordTable:
        """The bag's own words of one token, and those like them."""
        vocabulary = self.backbone.vocabulary
        is_own = torch.isin(vocabulary.tokens, self.whole_tokens)
        scores = vocabulary.likeness(self.whole_tokens).masked_fill(is_own, RELATED_RAMP[1])
        return WordTable(self.backbone, scores, RELATED_RAMP)

    @cached_property
    def forms(self) -> Forms:
        """Each word as typed and, where they take one token, its capitalised form and its plural."""
        found: dict[tuple[int, ...], tuple[int, bool, bool]] = {}
        numbers: dict[str, int] = {}
        typed = self.backbone.encode([word if _UNSPACED.match(word) else f" {word}" for word in self.words])
        openings = self._spelt(word.split()[0] for word in self.words)
        capitalised = self._spelt(word[0].upper() + word[1:] for word in self.words)
        plural = self._spelt(f"{word}s" for word in self.words)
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
    def _pattern(self) -> regex.Pattern[str]:
        words = sorted({_plain(word) for word in self.words}, key=len, reverse=True)
        return regex.compile(rf"(?<!{_LETTER})({'|'.join(map(regex.escape, words))})(?:e?s)?(?!{_LETTER})")

    def score(self, texts: Texts) -> list[float]:
        return list(map(self.score_text, texts.completions))

    def score_text(self, text: str) -> float:
        """1 − 2⁻ⁿ for n different words of the bag, in any case, singular or plural."""
        return 1 - 0.5 ** len(set(self._pattern.findall(_plain(text))))

    def for_steering(self, spec: GenerateSpec) -> "Bag":
        """Itself, less its longer words where tokens are drawn out of order and would not land side by side."""
        if spec.decoding.order == "forward":
            return self
        longer = set(self.longer_words)
        return Bag(self.backbone, [word for word in self.words if word not in longer])

    def warnings(self, use: Use, spec: GenerateSpec) -> Iterator[str]:
        method, order = spec.conditions[use.condition].steering.method, spec.decoding.order
        limit = '"original"' if method == "original" else order != "forward" and f'the order "{order}"'
        if limit and (dropped := self.longer_words):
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
