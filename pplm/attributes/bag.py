"""A bag of words."""

import re
from collections.abc import Callable, Sequence
from functools import cached_property

import torch
from torch import Tensor

Encode = Callable[[Sequence[str]], list[list[int]]]

# A letter or digit of a script that sets words apart. In Thai, kana, Chinese and Hangul a word may touch the next.
_LETTER = r"[^\W\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]"
_UNSPACED = re.compile(rf"(?!{_LETTER})\w")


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

    def longer_words(self) -> list[str]:
        return [word for word, spelling in zip(self.words, self._spellings, strict=True) if len(spelling) != 1]

    @cached_property
    def forms(self) -> tuple[Tensor, Tensor]:
        """The tokens of each form of each word, padded with -1, [forms, longest + 1]; and each form's word, [forms].

        A word's forms are the word as typed and, where they take one token, its capitalised form and its plural.
        """
        word_of: dict[tuple[int, ...], int] = {}
        numbers: dict[str, int] = {}
        typed = self._encode([word if _UNSPACED.match(word) else f" {word}" for word in self.words])
        capitalised = self._encode([f" {word[0].upper()}{word[1:]}" for word in self.words])
        plural = self._encode([f" {word}s" for word in self.words])
        for word, spelling, *variants in zip(self.words, typed, capitalised, plural, strict=True):
            number = numbers.setdefault(word.casefold(), len(numbers))
            for form in (spelling, *(variant for variant in variants if len(variant) == 1)):
                word_of.setdefault(tuple(form), number)
        width = max(map(len, word_of)) + 1
        tokens = [form + (-1,) * (width - len(form)) for form in word_of]
        return torch.tensor(tokens, device=self._device), torch.tensor(list(word_of.values()), device=self._device)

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
