"""The two students, and their balanced accuracy on real rows."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score
from torch.nn.functional import normalize
from transformers import AutoModel, AutoTokenizer

from benchmarks.quality.judges import EMBEDDER
from pplm.datasets.worth import tfidf_student

Row = dict[str, Any]  # with a text and a label
_BATCH = 32


class Students:
    """One reads TF-IDF, and so rewards the right vocabulary. The other reads MiniLM's frozen embeddings."""

    def __init__(self) -> None:
        self._embeddings: dict[str, NDArray[np.float32]] = {}

    def accuracies(self, train: Sequence[Row], test: Sequence[Row]) -> tuple[float, float]:
        texts, labels, asked, right = (
            [row[key] for row in rows] for rows in (train, test) for key in ("text", "label")
        )
        by_words = tfidf_student().fit(texts, labels).predict(asked)
        student = LogisticRegression(C=10, class_weight="balanced", max_iter=300).fit(self._embed(texts), labels)
        by_meaning = student.predict(self._embed(asked))
        return float(balanced_accuracy_score(right, by_words)), float(balanced_accuracy_score(right, by_meaning))

    @cached_property
    def _encoder(self) -> tuple[Any, Any]:
        return AutoTokenizer.from_pretrained(EMBEDDER), AutoModel.from_pretrained(EMBEDDER)

    @torch.no_grad()
    def _embed(self, texts: Sequence[str]) -> NDArray[np.float32]:
        (tokenizer, model), new = self._encoder, sorted(set(texts) - self._embeddings.keys(), key=len)
        for start in range(0, len(new), _BATCH):
            inputs = tokenizer(batch := new[start : start + _BATCH], padding=True, truncation=True, return_tensors="pt")
            sums = (model(**inputs).last_hidden_state * inputs.attention_mask[..., None]).sum(1)
            self._embeddings.update(zip(batch, normalize(sums).numpy(), strict=True))
        return np.stack([self._embeddings[text] for text in texts])
