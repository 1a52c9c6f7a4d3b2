"""A bag of words."""

import re
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

Encode = Callable[[Sequence[str]], list[list[int]]]

# A letter or digit of a script that sets words apart. In Thai, kana, Chinese and Hangul a word may touch the next.
_LETTER = r"[^\W\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]"
_UNSPACED = re.compile(rf"(?!{_LETTER})\w")


class Forms(NamedTuple):
    """The ways that a bag's words can be spelt in tokens."""

    tokens: Tensor  # [forms, longest + 1], padded with -1
    words: Tensor  # [forms], the number of each one's word
    opens_with_fragment: Tensor  # [forms], whether the first token is less than a word
    may_run_on: Tensor  # [forms], whether it takes several tokens, in a script that sets words apart


class Bag:
    def __init__(self, words: Sequence[str], encode: Encode, device: torch.device) -> None:
        self.words = words
        self._encode = encode
        self._device = device

    @cached_property
    def _spellings(self) -> list[list[int]]:
        return self._encode([f" {word}" for word in self.words])

    @cached_property
    def single_tokens(self) -> Tensor:
        """The words of one token, repeats included, which are all that the published method uses."""
        tokens = [spelling[0] for spelling in self._spellings if len(spelling) == 1]
        return torch.tensor(tokens, dtype=torch.long, device=self._device)

    @cached_property
    def whole_tokens(self) -> Tensor:
        """The words of one token, and those of four letters or more within phrases."""
        parts = [part for word in self.words for part in word.split() if part == word or len(part) > 3]
        spellings = self._encode([f" {part}" for part in parts]) if parts else []
        tokens = [spelling[0] for spelling in spellings if len(spelling) == 1]
        return torch.tensor(tokens, dtype=torch.long, device=self._device)

    @cached_property
    def fragmented_words(self) -> list[str]:
        """The words and phrases of which some part takes several tokens."""
        spellings = dict(zip(self.words, self._spellings, strict=True))
        return [word for word, spelling in spellings.items() if len(spelling) > len(word.split())]

    def longer_words(self) -> list[str]:
        return [word for word, spelling in zip(self.words, self._spellings, strict=True) if len(spelling) != 1]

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
        return Forms(*(torch.tensor(values, device=self._device) for values in (tokens, *facts)))

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        words = sorted({_plain(word) for word in self.words}, key=len, reverse=True)
        return re.compile(rf"(?<!{_LETTER})({'|'.join(map(re.escape, words))})(?:e?s)?(?!{_LETTER})")

    def score(self, completion: str) -> float:
        """1 − 2⁻ⁿ for n different words of the bag, in any case, singular or plural."""
        return 1 - 0.5 ** len(set(self._pattern.findall(_plain(completion))))


def _plain(text: str) -> str:
    return " ".join(text.casefold().split())


def add_bag_gradient(at_probs: Tensor, probs: Tensor, tokens: Tensor, pull: Tensor) -> None:
    """Add the gradient of pull × −log Σ p[token] with respect to p. tokens: [rows, n], with -1 for none."""
    index, listed = tokens.clamp(min=0), tokens >= 0
    mass = (probs.gather(1, index) * listed).sum(-1, keepdim=True)
    at_probs.scatter_add_(1, index, torch.where(listed, -pull[:, None] / mass, 0))
