"""What to add to each token's logit in a label's next texts, given what the dataset says so far."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from pplm.models.base import Backbone
from pplm.writers.local.keywords import Lexicon
from pplm.writers.local.vectors import LabelVectors

_UNLISTED = 2e-5  # the probability of a word that a label's lexicon lacks
_FULL_CONTRAST = 3.0  # the log-ratio to the nearest rival at which a word gets all of `contrast`
_COUNTED_ROWS = 40  # word counts are scaled to so many rows, or their penalties would grow without end
_MOST_DEVIATIONS = 3


@dataclass(frozen=True)
class BiasWeights:
    """In logits."""

    keyword: float = 2.0  # for each word that a text's prompt names, until it is used
    # For a word that one label's lists hold far more often than any rival's, and against it under those rivals.
    contrast: float = 1.5
    # Against the words that a label's rows already use, so that a late row still adds something.
    novelty: float = 0.6
    # Toward the same share of every label for words and subjects that tell for none. A student learns any imbalance.
    word_balance: float = 1.25
    subject_balance: float = 0.4


# A bias falls on one form of a word, and where words inflect, that is often the wrong one.
GENTLE = BiasWeights(keyword=0, contrast=0.75, novelty=0.2, word_balance=0, subject_balance=0.2)


class TokenBiases:
    """Labels go by their positions, and tensors are on the CPU."""

    def __init__(self, backbone: Backbone[Any], lexicons: Sequence[Lexicon], vectors: LabelVectors) -> None:
        self._backbone, self._vectors = backbone, vectors
        self._contrast = _contrast(backbone, lexicons)
        self._neutrality = (1 - 2 * self._contrast.amax(0)).clamp(0, 1)  # 1 for a token that tells for no label
        self.observe([()] * len(lexicons))

    def observe(self, earlier: Sequence[Sequence[str]]) -> None:
        self._rows = torch.tensor([float(len(texts)) for texts in earlier])
        self._sums = torch.stack([self._vectors.embed(texts).sum(0) for texts in earlier])
        self._counts = torch.stack([token_counts(self._backbone, texts) for texts in earlier])

    def of(self, labels: Sequence[int], weights: BiasWeights) -> Tensor:
        """[labels, vocabulary]."""
        words = self._backbone.vocabulary.tokens.cpu()
        scale = (_COUNTED_ROWS / self._rows.clamp(min=_COUNTED_ROWS))[:, None]
        own = self._counts[labels] * scale[labels]
        others = (scale.T @ self._counts - own) / (len(self._rows) - 1)
        biases = weights.contrast * self._contrast[labels]
        biases[:, words] -= weights.novelty * own[:, words].log1p()
        for bias, label in zip(biases, labels, strict=True):
            bias[words] -= weights.subject_balance * self._stray_subjects(label) * self._vectors.rarity[words]
        biases *= self._vectors.is_content_word  # since holding the others back bends a sentence, and adds no variety
        return biases - weights.word_balance * self._neutrality * (own.log1p() - others.clamp(min=0).log1p())

    def _stray_subjects(self, label: int) -> Tensor:
        """How like each word is to what a label's rows dwell on by chance, apart from the label itself. [words]."""
        offset = self._sums[label] - self._rows[label] * self._sums.sum(0) / self._rows.sum().clamp(min=1)
        direction = self._vectors.directions[label]
        stray = offset - (offset @ direction) * direction
        return self._backbone.vocabulary.along(stray).cpu().clamp(-_MOST_DEVIATIONS, _MOST_DEVIATIONS)


def token_counts(backbone: Backbone[Any], texts: Sequence[str]) -> Tensor:
    """How many of the texts hold each token."""
    tokens = [token for each in (backbone.encode(texts) if texts else ()) for token in set(each)]
    return torch.tensor(tokens, dtype=torch.long).bincount(minlength=backbone.vocabulary_size).float()


def _contrast(backbone: Backbone[Any], lexicons: Sequence[Lexicon]) -> Tensor:
    """How much each token tells for each label against its nearest rival, from -1 to 1. [labels, vocabulary]."""
    log_probs = torch.full((len(lexicons), backbone.vocabulary_size), _UNLISTED)
    for own, lexicon in zip(log_probs, lexicons, strict=True):
        own[list(lexicon.probabilities)] += torch.tensor(list(lexicon.probabilities.values()))
    first, second = log_probs.log_().topk(2, 0).values
    rival = torch.where(log_probs == first, second, first)
    return ((log_probs - rival) / _FULL_CONTRAST).clamp(-1, 1)
