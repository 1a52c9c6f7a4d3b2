"""Labels and texts as directions among the model's own word vectors, so that reading a text takes no pass."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import normalize

from pplm.models.base import Backbone
from pplm.text.frequency import FUNCTION_WORDS
from pplm.writers.base import Keywords

_COMMON_WORDS = 1000  # which count for less
_KEYWORD_POWER = 0.3  # on their weights, so that a label's direction is that of all its keywords, not of the first few
_MEANING_WEIGHT, _EXAMPLES_WEIGHT = 0.3, 0.7  # in a label's direction, against 1 for its keywords
_OFF_LABEL_MARGIN = 0.01  # by which a text's cosine with a rival must exceed that with its own label


class LabelVectors:
    """Labels go by their positions, and tensors are on the CPU."""

    def __init__(
        self,
        backbone: Backbone[Any],
        meanings: Sequence[str],
        keywords: Sequence[Keywords],
        examples: Sequence[Sequence[str]],
        language: str,
    ) -> None:
        self._backbone = backbone
        ranks, words = backbone.vocabulary.ranks(language), backbone.vocabulary.tokens.cpu()
        self.rarity = (ranks / _COMMON_WORDS).clamp(0.1, 1)  # of each token
        self.is_content_word = torch.zeros_like(ranks).bool().index_fill_(0, words, True) & (ranks >= FUNCTION_WORDS)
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

    def _mean(self, texts: Sequence[str], weights: Sequence[float] | None = None) -> Tensor:
        return normalize(torch.tensor(weights or [1.0] * len(texts)) @ self.embed(texts), dim=0)
