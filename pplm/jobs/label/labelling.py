"""Labelling a dataset's rows, for the `label` job and again for each later version."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from pplm.datasets.candidates import Candidate
from pplm.datasets.classifier import embeddings_of
from pplm.labelling.guesses import guess_labels
from pplm.models.encoder import Encoder
from pplm.spec.datasets.examples import Example
from pplm.spec.datasets.review import is_edited
from pplm.text.words import dedup_key

_UNSURE, _SUREST_GUESS = 0.6, 0.999  # confidences


def label_rows(
    candidates: Sequence[Candidate],
    read_embeddings: Callable[[str], bytes],
    task: Mapping[str, Any],
    examples: Sequence[Example],
    encoder: Encoder,
    raise_if_cancelled: Callable[[], None],
) -> tuple[dict[str, int], list[str]]:
    """Label each real text that no person has labelled or rejected. Returns `report.labelling`, and warnings.

    read_embeddings: gives those of a job's texts. task: the fields of its spec.
    """
    candidates = [each for each in candidates if each.reviewed_label is not None]
    rows = [each.reviewed() for each in candidates]
    texts, shown = [row.text for row in rows], [each.text for each in examples]
    embeddings, edited = embeddings_of(rows, read_embeddings), [at for at, row in enumerate(rows) if is_edited(row)]
    embeddings[edited] = encoder.embed([texts[at] for at in edited], raise_if_cancelled)
    embeddings = np.concatenate([embeddings, encoder.embed(shown, raise_if_cancelled)])
    given = [*(row.label if row.confidence in (1, None) else None for row in rows), *(each.label for each in examples)]
    guesses = guess_labels(texts + shown, given, embeddings, task, encoder, raise_if_cancelled)
    changed = 0
    for candidate, row, label, confidence in zip(candidates, rows, guesses.labels, guesses.confidences, strict=False):
        if row.confidence not in (1, None):
            changed += row.label not in ("", label)
            row.label, row.confidence = label, round(min(confidence, _SUREST_GUESS), 3)
            candidate.label, candidate.packed = label, row.model_dump_json()
    report = {
        "given": sum(row.confidence == 1 for row in rows),
        "unsure": sum(row.confidence is not None and row.confidence < _UNSURE for row in rows),
        "repeats": len(rows) - len(set(map(dedup_key, texts))),
    }
    report |= {"changed": changed} if changed else {}
    report |= {"written": written} if (written := sum(row.confidence is None for row in rows)) else {}
    return report, list(guesses.misfits.values())
