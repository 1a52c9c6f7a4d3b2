"""Labelling texts from the labels' meanings, by self-training (Yarowsky 1995) on their embeddings.

Each label starts from the texts nearest to its meaning. A classifier learns from the surest texts of each label and
labels all of them again, with more texts in each round. A text's neighbours have half of the say in its label.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from pydantic import BaseModel
from scipy.sparse import csr_matrix
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize

from pplm.datasets.classifier import Array, Tfidf, centred

UNKNOWN = -1
_SHARES = (0.2, 0.4, 0.6, 0.8)  # of each label's texts, that each round learns from
_NEIGHBOURS = 8
_SEEDS = 5  # texts that a label starts from
_TEMPERATURE = 0.1  # of the first cosines
_KNOWN_WEIGHT = 5.0  # of a text whose label a person gave, against 1 for a guess
# `other` starts from the texts that are less than half as near to their label as that label's seeds are.
_OTHER_BELOW = 0.5
_OTHER_WEIGHT = 0.5  # It has no meaning to keep to, so in full it would swallow the rare labels.
_POOL = 5_000  # texts to learn from, and as many known ones. The graph's time grows with the square.
_BUCKETS = 200_000
_BLOCK = 500
_NEVER = -1e9


class Labeller(BaseModel):
    """The last round's classifier, which labels any other text by its embedding. Jobs store it."""

    mean: list[float]
    weight: list[list[float]]  # [labels, size]
    bias: list[float]

    @classmethod
    def of(cls, model: LogisticRegression, mean: Array, count: int) -> Self:
        weight, bias = np.zeros((count, len(mean))), np.full(count, _NEVER)
        bias[model.classes_] = 0
        scored = model.classes_[-len(model.coef_) :]  # of two labels, scikit-learn gives only the second's logit
        weight[scored], bias[scored] = model.coef_, model.intercept_
        return cls(mean=mean.tolist(), weight=weight.tolist(), bias=bias.tolist())

    def probabilities(self, embeddings: Array) -> Array:
        logits = centred(embeddings, np.array(self.mean, np.float32)) @ np.array(self.weight).T + self.bias
        return np.asarray(softmax(logits, axis=1))


class Labelled(NamedTuple):
    probabilities: Array  # [texts, labels], with `other` last
    fit: Array  # for each meaning, the cosine of the texts nearest to it
    labeller: Labeller


def self_train(
    texts: Sequence[str],
    embeddings: Array,
    known: Array,
    meanings: Array,
    has_other: bool,
    seed: int,
    raise_if_cancelled: Callable[[], None],
) -> Labelled:
    """texts: all different. known: each one's label, or UNKNOWN. meanings: their embeddings, but for `other`."""
    order = np.random.default_rng(seed).permutation(len(texts))
    pool = np.sort(np.concatenate([order[(known[order] == UNKNOWN) == each][:_POOL] for each in (True, False)]))
    mean, count = embeddings[pool].mean(0, np.float32), len(meanings) + has_other
    points, anchors = centred(embeddings[pool], mean), centred(meanings, meanings.mean(0, np.float32))
    graph, given = _neighbours([texts[at] for at in pool], points, raise_if_cancelled), known[pool]
    is_known = given != UNKNOWN

    def settled(probabilities: Array) -> Array:
        probabilities[is_known] = np.eye(count)[given[is_known]]
        return np.where(is_known[:, None], probabilities, _smoothed(graph, probabilities))

    scores, fit = _first_scores(points, anchors, given, graph, has_other)
    probabilities = settled(softmax(scores / _TEMPERATURE, axis=1))
    for share in _SHARES:
        raise_if_cancelled()
        guesses = probabilities.argmax(1)
        least = [_SEEDS] * len(meanings) + [0] * has_other
        surest = [_surest(probabilities[:, at], (guesses == at) & ~is_known, share, least[at]) for at in range(count)]
        chosen = np.concatenate([*surest, np.flatnonzero(is_known)])
        labels = np.concatenate([np.arange(len(meanings)), guesses[chosen]])
        weights = np.concatenate([np.ones(len(meanings)), np.where(is_known[chosen], _KNOWN_WEIGHT, 1)])
        weights *= np.where(labels < len(meanings), 1, _OTHER_WEIGHT) / np.bincount(labels, weights)[labels]
        model = LogisticRegression(C=10, max_iter=200)
        model.fit(np.concatenate([anchors, points[chosen]]), labels, weights / weights.mean())
        labeller = Labeller.of(model, mean, count)
        probabilities = settled(labeller.probabilities(embeddings[pool]))

    every = np.zeros((len(texts), count), np.float32)
    for start in range(0, len(texts), _POOL):
        raise_if_cancelled()
        every[start : start + _POOL] = labeller.probabilities(embeddings[start : start + _POOL])
    every[pool] = probabilities
    return Labelled(every, fit, labeller)


def _neighbours(texts: Sequence[str], points: Array, raise_if_cancelled: Callable[[], None]) -> Any:
    """Each text's nearest others, by meaning and by wording, with weights that sum to 1. [texts, texts]."""
    wording, count = normalize(Tfidf.fit(texts, _BUCKETS).transform(texts)), min(_NEIGHBOURS, len(texts) - 1)
    transposed, columns, weights = wording.T.tocsr(), [], []
    for start in range(0, len(texts), _BLOCK):
        raise_if_cancelled()
        block = slice(start, start + _BLOCK)
        similarities = points[block] @ points.T + (wording[block] @ transposed).toarray()
        np.fill_diagonal(similarities[:, start:], -np.inf)
        columns.append(np.argpartition(-similarities, count - 1, axis=1)[:, :count].copy())
        weights.append(np.take_along_axis(similarities, columns[-1], 1).clip(1e-3) ** 3)
    entries = np.concatenate(weights).ravel(), np.concatenate(columns).ravel(), np.arange(len(texts) + 1) * count
    return normalize(csr_matrix(entries, (len(texts), len(texts))), "l1")


def _smoothed(graph: Any, values: Array) -> Array:
    return np.asarray((values + graph @ values) / 2)


def _first_scores(points: Array, anchors: Array, given: Array, graph: Any, has_other: bool) -> tuple[Array, Array]:
    """Each text's cosine with each label's prototype, which lies between its meaning and its seeds; and `fit`."""
    cosines = _smoothed(graph, points @ anchors.T)
    guesses, seeds = np.where(given == UNKNOWN, cosines.argmax(1), UNKNOWN), []
    for at in range(len(anchors)):
        own = np.flatnonzero(given == at)  # never the only seeds, since a review begins with the least typical texts
        seeds.append(np.concatenate([own, _surest(cosines[:, at], guesses == at, 0, _SEEDS)]))
    fit = np.array([cosines[own, at].sum() / max(len(own), 1) for at, own in enumerate(seeds)])
    prototypes = normalize(anchors + normalize(np.stack([points[own].sum(0) for own in seeds])))
    scores = _smoothed(graph, points @ prototypes.T)
    if not has_other:
        return scores, fit
    typical = np.array([scores[own, at].mean() if len(own) else 1 for at, own in enumerate(seeds)]).clip(1e-3)
    best = scores.max(1)
    return np.column_stack([scores, best + _OTHER_BELOW - best / typical[scores.argmax(1)]]), fit


def _surest(scores: Array, among: Array, share: float, least: int) -> Array:
    own = np.flatnonzero(among)
    return own[np.argsort(-scores[own], kind="stable")[: max(least, math.ceil(share * len(own)))]]
