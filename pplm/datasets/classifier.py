"""The classifier that users take home: logistic regression on TF-IDF, and on embeddings where a dataset has them.

Words are hashed, so that its files hold none of the user's. scikit-learn is slow to import, so it waits until needed.
"""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, Self

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from pplm.datasets.worth import word_tokens
from pplm.errors import Conflict, invalid, suggest
from pplm.spec import limits
from pplm.spec.datasets.dataset import Dataset, DatasetRow
from pplm.spec.datasets.review import is_edited

CONFIG, WEIGHTS = "classifier/config.json", "classifier/model.safetensors"
FORMAT = 1

# These four define the format.
_BUCKETS = 2**20  # for words, and as many for runs of characters
_CHARACTERS = 1_000  # read of each text
_RUNS = (3, 5)
_EMBEDDING_WEIGHT = 2.0

# Bounds on the training's time and memory. The first two are shared equally among the labels.
_ROWS, _TRAINING_CHARACTERS = 10_000, 1_000_000
_WEIGHTS = 1_000_000

_HELD_OUT = re.compile(r"(?<![a-z])(test|val|dev|eval|hold|held)")

Array = NDArray[Any]


@dataclass(frozen=True)
class Tfidf:
    """Sublinear TF-IDF of words and of runs of characters."""

    buckets: Array  # those that it reads, in order
    idf: Array

    @classmethod
    def fit(cls, texts: Sequence[str], most: int) -> Self:
        """most: buckets to keep, which are the commonest."""
        frequency = np.bincount(_counts(texts).indices, minlength=2 * _BUCKETS)
        buckets = np.sort(np.argsort(-frequency, kind="stable")[: max(1, min(most, np.count_nonzero(frequency)))])
        return cls(buckets, (np.log((1 + len(texts)) / (1 + frequency[buckets])) + 1).astype(np.float32))

    def transform(self, texts: Sequence[str]) -> Any:
        """A sparse matrix, in which each text's words have length 1, and so have its runs. [texts, buckets]."""
        from scipy.sparse import diags, hstack
        from sklearn.preprocessing import normalize

        counts = _counts(texts)[:, self.buckets]
        counts.data = 1 + np.log(counts.data)
        weighted, words = (counts @ diags(self.idf)).tocsr(), np.searchsorted(self.buckets, _BUCKETS)
        return hstack([normalize(part) for part in (weighted[:, :words], weighted[:, words:]) if part.shape[1]], "csr")


def _counts(texts: Sequence[str]) -> Any:
    from scipy.sparse import hstack
    from sklearn.feature_extraction.text import HashingVectorizer

    plain = {"n_features": _BUCKETS, "alternate_sign": False, "norm": None, "dtype": np.float32}
    words = HashingVectorizer(tokenizer=word_tokens, token_pattern=None, **plain)
    runs = HashingVectorizer(analyzer="char_wb", ngram_range=_RUNS, **plain)
    return hstack([each.transform(text[:_CHARACTERS] for text in texts) for each in (words, runs)], "csr")


def pack_embeddings(embeddings: Array) -> bytes:
    return safetensors.numpy.save({"embeddings": embeddings})


def unpack_embeddings(content: bytes) -> Array:
    return safetensors.numpy.load(content)["embeddings"]


def embeddings_of(rows: Sequence[DatasetRow], read: Callable[[str], bytes]) -> Array:
    """Of each row's text as it was given. read: gives those of a job's texts."""
    of_job = {job: unpack_embeddings(read(job)) for job in {row.job for row in rows}}
    return np.stack([of_job[row.job][row.index] for row in rows])


def centred(embeddings: Array, mean: Array) -> Array:
    """Each one's direction from the mean. An encoder puts all texts of one kind very close together."""
    offsets = embeddings.astype(np.float32) - mean
    return np.asarray(offsets / np.linalg.norm(offsets, axis=1, keepdims=True).clip(1e-6))


@dataclass(frozen=True)
class Model:
    labels: list[str]
    encoder: dict[str, str] | None  # its `name` and `revision`
    tfidf: Tfidf
    mean: Array  # of the embeddings; empty with no encoder
    weight: Array  # [labels, buckets and then the embedding]
    bias: Array

    def probabilities(self, texts: Sequence[str], embeddings: Array | None) -> Array:
        from scipy.special import softmax

        features = _features(self.tfidf, texts, None if embeddings is None else centred(embeddings, self.mean))
        return np.asarray(softmax(features @ self.weight.T + self.bias, axis=1))

    def files(self) -> dict[str, bytes]:
        config = {"format": FORMAT, "labels": self.labels, "encoder": self.encoder}
        tensors = {**vars(self.tfidf), "mean": self.mean, "weight": self.weight, "bias": self.bias}
        return {
            CONFIG: json.dumps(config, indent=2, ensure_ascii=False).encode(),
            WEIGHTS: safetensors.numpy.save({name: np.ascontiguousarray(each) for name, each in tensors.items()}),
        }

    @classmethod
    def from_files(cls, config: dict[str, Any], weights: bytes) -> Self:
        tensors = safetensors.numpy.load(weights)
        tfidf = Tfidf(tensors.pop("buckets"), tensors.pop("idf"))
        return cls(config["labels"], config["encoder"], tfidf, **tensors)


def _features(tfidf: Tfidf, texts: Sequence[str], directions: Array | None) -> Any:
    from scipy.sparse import hstack

    return hstack([tfidf.transform(texts), *([] if directions is None else [_EMBEDDING_WEIGHT * directions])], "csr")


def train_classifier(
    dataset: Dataset, pages: Iterable[Sequence[DatasetRow]], embeddings: Callable[[str], bytes] | None
) -> Model:
    """embeddings: reads those of the texts that a `label` job was given."""
    from sklearn.linear_model import LogisticRegression

    if len(dataset.labels) > limits.LABELS:
        cause = f"A classifier has at most {limits.LABELS} labels, and this dataset {len(dataset.labels):,}"
        raise Conflict(f"{cause}. Build it with fewer.", "unsuited_labels")
    rows = _within_bounds(chain.from_iterable(pages), len(dataset.labels))
    present = {row.label for row in rows}
    if len(labels := [label for label in dataset.labels if label in present]) < 2:
        raise Conflict(
            "A classifier needs training rows of two labels. Ease the filters, or add rows.", "unsuited_labels"
        )
    texts, encoder, mean, directions = [row.text for row in rows], None, np.zeros(0, np.float32), None
    if embeddings and dataset.has_real_texts:
        (name, revision), own = dataset.encoder, embeddings_of(rows, embeddings)
        encoder, mean = {"name": name, "revision": revision}, own.mean(0, np.float32)
        # An edited row's embedding is of the text that it had before, so the row teaches by its words alone.
        directions = centred(own, mean) * np.array([[not is_edited(row)] for row in rows])
    tfidf = Tfidf.fit(texts, _WEIGHTS // len(labels))
    fitted = LogisticRegression(C=10, class_weight="balanced", max_iter=300)
    fitted.fit(_features(tfidf, texts, directions), [labels.index(row.label) for row in rows])
    weight, bias = fitted.coef_.astype(np.float32), fitted.intercept_.astype(np.float32)
    if len(labels) == 2:  # for which scikit-learn gives only the second's logit
        weight, bias = np.concatenate([0 * weight, weight]), np.concatenate([0 * bias, bias])
    return Model(labels, encoder, tfidf, mean, weight, bias)


def training_split(dataset: Dataset) -> str:
    names = ["train"] if "train" in dataset.splits else [name for name in dataset.splits if not _HELD_OUT.search(name)]
    if len(names) != 1:
        raise invalid("split", f'is required to train on a dataset with no "train". {suggest("", dataset.splits)}')
    return names[0]


def _within_bounds(rows: Iterable[DatasetRow], labels: int) -> list[DatasetRow]:
    """Each label's first rows, counted apart for those whose label a person gave and for those that were written."""
    kept, counts, sizes = [], Counter[Any](), Counter[Any]()
    for row in rows:
        key = row.label, row.confidence == 1, row.confidence is None
        if counts[key] < _ROWS // labels and sizes[key] < _TRAINING_CHARACTERS // labels:
            counts[key] += 1
            sizes[key] += min(len(row.text), _CHARACTERS)
            kept.append(row)
    return kept
