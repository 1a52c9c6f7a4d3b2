"""Labels and texts as directions among the model's own word vectors, so that reading a text takes no pass."""

import re
from collections.abc import Sequence
from statistics import median
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import normalize

from pplm.models.base import Backbone
from pplm.writers.base import Keywords

_COMMON_TOKENS = 3000  # tokenizers number roughly by frequency, and tokens below this count for less
_KEYWORD_POWER = 0.3  # on their weights, so that a label's direction is that of all its keywords, not of the first few
_MEANING_WEIGHT, _EXAMPLES_WEIGHT = 0.3, 0.7  # in a label's direction, against 1 for its keywords
_OFF_LABEL_MARGIN = 0.01  # by which a text's cosine with a rival must exceed that with its own label

_LONG_WORD = re.compile(r"[^\W\d_]{4,}")
_WORDS_A_KEYWORD = 6  # of an example
_LEAST_COSINE = 0.08  # with its label's direction, below which an example's word is there by chance
_EXAMPLE_WORD_WEIGHT = 3.0  # against the median keyword's


class LabelVectors:
    """Labels go by their positions, and tensors are on the CPU."""

    def __init__(
        self,
        backbone: Backbone[Any],
        meanings: Sequence[str],
        keywords: Sequence[Keywords],
        examples: Sequence[Sequence[str]],
    ) -> None:
        self._backbone = backbone
        self.rarity = (torch.arange(backbone.vocabulary_size) / _COMMON_TOKENS).clamp(0.1, 1)  # of each token
        centres = torch.stack(
            [
                self._mean(list(words), [weight**_KEYWORD_POWER for weight in words.values()])
                + _MEANING_WEIGHT * self._mean([meaning])
                + _EXAMPLES_WEIGHT * self._mean(texts)
                for meaning, words, texts in zip(meanings, keywords, examples, strict=True)
            ]
        )
        self.directions = normalize(centres - centres.mean(0))  # [labels, hidden], what sets each label apart

    def embed(self, texts: Sequence[str]) -> Tensor:
        """A unit vector for each text: the sum of its tokens', in which common ones count less. [texts, hidden]."""
        vectors = torch.zeros(len(texts), self._backbone.hidden_size)
        for at, tokens in enumerate(self._backbone.encode([f" {text}" for text in texts]) if texts else ()):
            vectors[at] = self.rarity[tokens] @ self._backbone.vocabulary.vectors(tokens)
        return normalize(vectors)

    def is_off_label(self, text: str, label: int) -> bool:
        """Whether it lies further in a rival's direction than in its own label's."""
        cosines = self.directions @ self.embed([text])[0]
        return bool(cosines.max() > cosines[label] + _OFF_LABEL_MARGIN)

    def with_example_words(self, label: int, listed: Keywords, examples: Sequence[str]) -> Keywords:
        """A label's listed keywords, and the words of each example that lie furthest in the label's direction."""
        keywords = {word.casefold(): (word, weight) for word, weight in listed.items()}
        weight = _EXAMPLE_WORD_WEIGHT * median(listed.values() or [1])
        for text in examples:
            words = list(dict.fromkeys(_LONG_WORD.findall(text)))
            cosines = (self.embed(words) @ self.directions[label]).tolist()
            ranked = sorted(zip(cosines, words, strict=True), reverse=True)
            for cosine, word in ranked[: max(2, len(text.split()) // _WORDS_A_KEYWORD)]:
                if cosine > _LEAST_COSINE:
                    keywords.setdefault(word.casefold(), (word, weight))
        return dict(keywords.values())

    def _mean(self, texts: Sequence[str], weights: Sequence[float] | None = None) -> Tensor:
        return normalize(torch.tensor(weights or [1.0] * len(texts)) @ self.embed(texts), dim=0)
