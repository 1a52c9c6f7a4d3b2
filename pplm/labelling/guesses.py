"""The labels of a task's texts, of which some are given and some repeat others."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from pplm.datasets.classifier import Array
from pplm.errors import quoted
from pplm.labelling.self_training import UNKNOWN, Labeller, self_train
from pplm.models.encoder import Encoder
from pplm.text.words import dedup_key

_POOR_FIT = 0.7  # of the median label's
_FIX = "Describe it in the words that such texts use, label a few by hand, or remove it."


class Guesses(NamedTuple):
    labels: list[str]  # each text's
    confidences: list[float]
    labeller: Labeller
    misfits: dict[str, str]  # the labels that no text seems to have, each with a warning


def guess_labels(
    texts: Sequence[str],
    given: Sequence[str | None],
    embeddings: Array,
    task: Mapping[str, Any],
    encoder: Encoder,
    raise_if_cancelled: Callable[[], None],
) -> Guesses:
    """given: each text's label, if a person gave one. task: the fields of its spec."""
    names, keys = [*task["labels"], *filter(None, [task["other"]])], dict[str, int]()
    # Repeats count once, or a text that a machine sends a thousand times would become a label's whole meaning.
    places = [keys.setdefault(dedup_key(text), len(keys)) for text in texts]
    firsts, known = np.unique(places, return_index=True)[1], np.full(len(keys), UNKNOWN)
    for place, label in zip(places, given, strict=True):
        if label:
            known[place] = names.index(label)
    meanings = encoder.embed([f"{task['about']}: {meaning}" for meaning in task["labels"].values()])
    different, has_other = [texts[at] for at in firsts], bool(task["other"])
    probabilities, fit, labeller = self_train(
        different, embeddings[firsts], known, meanings, has_other, task["seed"], raise_if_cancelled
    )
    probabilities[known != UNKNOWN] = np.eye(len(names))[known[known != UNKNOWN]]
    labels, misfits = [names[at] for at in probabilities.argmax(1)[places]], {}
    counts, shown = Counter(labels), set(given)
    for label, own in zip(task["labels"], fit, strict=True):
        if not (count := counts[label]):
            misfits[label] = f"No text got the label {quoted(label)}. {_FIX}"
        elif label not in shown and own < _POOR_FIT * np.median(fit):
            misfits[label] = f"No text is much like the meaning of {quoted(label)}, though {count:,} got it. {_FIX}"
    return Guesses(labels, probabilities.max(1)[places].tolist(), labeller, misfits)
