"""Labelling a dataset's rows, for the `label` job and again for each later version."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from pplm.datasets.classifier import Array
from pplm.errors import quoted
from pplm.jobs.label.self_training import UNKNOWN, self_train
from pplm.models.encoder import Encoder
from pplm.spec.datasets.dataset import DatasetRow
from pplm.spec.datasets.examples import Example
from pplm.text.words import dedup_key

_UNSURE = 0.6  # confidence
_POOR_FIT = 0.7  # of the median label's


def label_rows(
    rows: Sequence[DatasetRow],
    embeddings: Array,
    task: Mapping[str, Any],
    examples: Sequence[Example],
    encoder: Encoder,
    raise_if_cancelled: Callable[[], None],
) -> tuple[dict[str, int], list[str]]:
    """Set the label and confidence of each row whose confidence is not 1. Returns `report.labelling`, and warnings.

    embeddings: the rows'. task: the fields of its spec.
    """
    labels = [*task["labels"], *filter(None, [task["other"]])]
    every: list[DatasetRow | Example] = [*rows, *examples]
    texts, keys = [each.text for each in every], dict[str, int]()
    # Repeats count once, or a text that a machine sends a thousand times would become a label's whole meaning.
    places = [keys.setdefault(dedup_key(text), len(keys)) for text in texts]
    firsts = np.unique(places, return_index=True)[1]
    known = np.full(len(keys), UNKNOWN)
    for place, each in zip(places, every, strict=True):
        if isinstance(each, Example) or each.confidence == 1:
            known[place] = labels.index(each.label)
    embeddings = np.concatenate([embeddings, encoder.embed(texts[len(rows) :], raise_if_cancelled)])[firsts]
    meanings = encoder.embed([f"{task['about']}: {meaning}" for meaning in task["labels"].values()])
    probabilities, fit = self_train(
        [texts[at] for at in firsts], embeddings, known, meanings, bool(task["other"]), task["seed"], raise_if_cancelled
    )
    probabilities[known != UNKNOWN] = np.eye(len(labels))[known[known != UNKNOWN]]
    guesses, confidences = probabilities.argmax(1), probabilities.max(1).clip(max=0.999)
    for row, place in zip(rows, places, strict=False):
        if row.confidence != 1:
            row.label, row.confidence = labels[guesses[place]], round(float(confidences[place]), 3)
    report = {
        "given": sum(row.confidence == 1 for row in rows),
        "unsure": sum((row.confidence or 0) < _UNSURE for row in rows),
        "repeats": len(rows) - len(set(places[: len(rows)])),
    }
    shown = {labels[at] for at in known[known != UNKNOWN]}
    return report, list(_misfits(list(task["labels"]), fit, shown, Counter(row.label for row in rows)))


def _misfits(labels: Sequence[str], fit: Array, shown: set[str], counts: Counter[str]) -> Iterator[str]:
    """Warnings of labels that no text seems to have. shown: those that a person gave to some text."""
    fix = "Describe it in the words that such texts use, label a few by hand, or remove it."
    for label, own in zip(labels, fit, strict=True):
        if not counts[label]:
            yield f"No text got the label {quoted(label)}. {fix}"
        elif label not in shown and own < _POOR_FIT * np.median(fit):
            yield f"No text is much like the meaning of {quoted(label)}, so read its {counts[label]:,} rows. {fix}"
