"""How poorly each row's text fits its label, by a naive Bayes classifier of the other rows.

Naive Bayes only counts, so a row is left out of its own judge by subtraction, and a million rows need no folds.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from pplm.spec import limits
from pplm.spec.datasets.dataset import DatasetRow
from pplm.text.words import folded, words

_LEARNED_ROWS = 100_000
_CHARACTERS = 1_000  # read of each text
_COUNTS = 2**22  # labels × features
_SMOOTHING = 0.1
_STEM = 5  # characters


class Doubt(NamedTuple):
    doubt: float  # the probability of the other labels
    suggested: str | None


class LabelJudge:
    """Learns from the first pages of a dataset, and then judges all of them in the same order."""

    def __init__(self, labels: Sequence[str]) -> None:
        self._labels, self._positions = labels, {label: at for at, label in enumerate(labels)}
        self._can_judge = 2 <= len(labels) <= limits.CONDITIONS
        self._width = min(2**18, _COUNTS // len(labels))
        self._counts = np.zeros((self._width, len(labels) * self._can_judge))
        self._learned = self._judged = 0

    @property
    def has_learned_enough(self) -> bool:
        return not self._can_judge or self._learned >= _LEARNED_ROWS

    def learn(self, rows: Sequence[DatasetRow]) -> None:
        features, own = self._read(rows)
        np.add.at(self._counts, (features.col, own[features.row]), features.data)
        self._learned += len(rows)

    def judge(self, rows: Sequence[DatasetRow]) -> list[Doubt]:
        if not self._can_judge:
            return [Doubt(0, None)] * len(rows)
        if not self._judged:
            self._totals, self._seen = self._counts.sum(0), np.count_nonzero(self._counts.any(1))
            self._log_counts = np.log(self._counts + _SMOOTHING)
        features, own = self._read(rows)
        each, is_learned = np.arange(len(rows)), self._judged < self._learned
        self._judged += len(rows)
        masses = np.bincount(features.row, features.data, len(rows))
        totals = np.tile(self._totals + _SMOOTHING * (self._seen + 1), (len(rows), 1))  # [rows, labels]
        logits = features.tocsr() @ self._log_counts
        if is_learned:
            others = (self._counts[features.col, own[features.row]] - features.data).clip(0)
            logits[each, own] = np.bincount(features.row, features.data * np.log(others + _SMOOTHING), len(rows))
            totals[each, own] -= masses
        logits -= masses[:, None] * np.log(totals)
        odds = np.exp(logits - logits.max(1, keepdims=True))
        doubts = 1 - odds[each, own] / odds.sum(1)
        best = np.where(odds[each, own] < 1, odds.argmax(1), own)
        return [Doubt(round(doubt, 6), self._labels[at]) for doubt, at in zip(doubts.tolist(), best, strict=True)]

    def _read(self, rows: Sequence[DatasetRow]) -> tuple[Any, Any]:
        """Each row's features, of length 1 and as a sparse matrix of coordinates, and its label's position."""
        from sklearn.feature_extraction.text import HashingVectorizer  # which takes seconds to import

        hasher = HashingVectorizer(analyzer=_features, n_features=self._width, binary=True, alternate_sign=False)
        features = hasher.transform([row.text[:_CHARACTERS] for row in rows]).tocoo()
        return features, np.array([self._positions[row.label] for row in rows])


def _features(text: str) -> list[str]:
    """Its words, their beginnings and their pairs."""
    own = words(folded(text))
    return [*own, *(word[:_STEM] + "-" for word in own if word[_STEM - 1 :]), *map(" ".join, pairwise(own))]
