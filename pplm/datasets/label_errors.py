"""Finding label errors: each row's leave-one-out probability of the other labels, by multinomial naive Bayes.

Naive Bayes only counts, so a row is left out by subtraction, and a million rows need no folds.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from pplm.spec import limits
from pplm.spec.datasets.dataset import DatasetRow
from pplm.text.words import folded, words

_TRAINING_ROWS = 100_000
_CHARACTERS = 1_000  # read of each text
_COUNTS = 2**22  # labels × features
_KEPT_FEATURES = 2**22  # from training for scoring, at 16 bytes each
_SMOOTHING = 0.1
_STEM = 5  # characters

Page = Sequence[DatasetRow]


def score_labels(
    labels: Sequence[str], pages: Callable[[], Iterable[Page]], raise_if_cancelled: Callable[[], None]
) -> Iterator[tuple[Page, list[tuple[float, str | None]]]]:
    """Each page, with its rows' `doubt` and `suggested`. pages: gives the same pages each time."""
    if not 2 <= len(labels) <= limits.CONDITIONS:
        for rows in pages():
            yield rows, [(0, None)] * len(rows)
        return
    width, trained, scored = min(2**18, _COUNTS // len(labels)), 0, 0
    counts, kept = np.zeros((width, len(labels))), dict[int, tuple[Any, Any]]()
    for page, rows in enumerate(pages()):
        raise_if_cancelled()
        features, own = _vectorized(rows, labels, width)
        if sum(each.nnz for each, _ in kept.values()) < _KEPT_FEATURES:
            kept[page] = features, own
        np.add.at(counts, (features.col, own[features.row]), features.data)
        if (trained := trained + len(rows)) >= _TRAINING_ROWS:
            break
    log_counts = np.log(counts + _SMOOTHING)
    label_totals = counts.sum(0) + _SMOOTHING * (np.count_nonzero(counts.any(1)) + 1)
    for page, rows in enumerate(pages()):
        features, own = kept.pop(page) if page in kept else _vectorized(rows, labels, width)
        each, masses = np.arange(len(rows)), np.bincount(features.row, features.data, len(rows))
        logits, totals = features.tocsr() @ log_counts, np.tile(label_totals, (len(rows), 1))  # [rows, labels]
        if scored < trained:
            others = (counts[features.col, own[features.row]] - features.data).clip(0)
            logits[each, own] = np.bincount(features.row, features.data * np.log(others + _SMOOTHING), len(rows))
            totals[each, own] -= masses
        scored += len(rows)
        logits -= masses[:, None] * np.log(totals)
        odds = np.exp(logits - logits.max(1, keepdims=True))
        doubts = 1 - odds[each, own] / odds.sum(1)
        best = np.where(odds[each, own] < 1, odds.argmax(1), own)
        yield rows, [(round(doubt, 6), labels[at]) for doubt, at in zip(doubts.tolist(), best, strict=True)]


def _vectorized(rows: Page, labels: Sequence[str], width: int) -> tuple[Any, Any]:
    """Each row's features, of length 1 and as a sparse matrix of coordinates, and its label's position."""
    from sklearn.feature_extraction.text import HashingVectorizer  # which takes seconds to import

    hasher = HashingVectorizer(analyzer=_features, n_features=width, binary=True, alternate_sign=False)
    features = hasher.transform([row.text[:_CHARACTERS] for row in rows]).tocoo()
    positions = {label: at for at, label in enumerate(labels)}
    return features, np.array([positions[row.label] for row in rows])


def _features(text: str) -> list[str]:
    """Its words, their beginnings and their pairs."""
    own = words(folded(text))
    return [*own, *(word[:_STEM] + "-" for word in own if word[_STEM - 1 :]), *map(" ".join, pairwise(own))]
