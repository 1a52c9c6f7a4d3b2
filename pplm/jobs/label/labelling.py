"""Labelling a dataset's rows, for the `label` job and again for each later version."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from pplm.datasets.classifier import Array
from pplm.labelling.guesses import guess_labels
from pplm.models.encoder import Encoder
from pplm.spec.datasets.dataset import DatasetRow
from pplm.spec.datasets.examples import Example
from pplm.text.words import dedup_key

_UNSURE, _SUREST_GUESS = 0.6, 0.999  # confidences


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
    texts, shown = [row.text for row in rows], [each.text for each in examples]
    given = [*(row.label if row.confidence == 1 else None for row in rows), *(each.label for each in examples)]
    embeddings = np.concatenate([embeddings, encoder.embed(shown, raise_if_cancelled)])
    guesses = guess_labels(texts + shown, given, embeddings, task, encoder, raise_if_cancelled)
    for row, label, confidence in zip(rows, guesses.labels, guesses.confidences, strict=False):
        if row.confidence != 1:
            row.label, row.confidence = label, round(min(confidence, _SUREST_GUESS), 3)
    report = {
        "given": sum(row.confidence == 1 for row in rows),
        "unsure": sum((row.confidence or 0) < _UNSURE for row in rows),
        "repeats": len(rows) - len(set(map(dedup_key, texts))),
    }
    return report, list(guesses.misfits.values())
