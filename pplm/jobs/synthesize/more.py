"""The `synthesize` job that writes more rows like those that a review of a dataset kept."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any
from zlib import crc32

from pplm.errors import Conflict, NotFound
from pplm.spec import limits
from pplm.spec.datasets.dataset import Dataset
from pplm.spec.datasets.filters import RowFilter
from pplm.spec.datasets.labels import meaning_of
from pplm.spec.datasets.review import ReviewedRow

_MOST_OF_A_LABEL = 200
_STAND_INS = 20  # of a label that has no kept row
_INHERITED = ("about", "vary", "constraints", "splits", "mask", "language", "other")
_TEMPLATE_FIELDS = ("chat_template_kwargs", "chat_date", "max_reasoning_tokens")
_PINS = {"model": "model", "revision": "model_revision", "adapter": "adapter", "adapter_revision": "adapter_revision"}


def more_like_kept(
    dataset: Dataset,
    read: Callable[[RowFilter, int], Sequence[ReviewedRow]],
    spec_of: Callable[[str], Mapping[str, Any]],
) -> dict[str, Any]:
    """The job's body. A label with no kept row is shown by its least doubtful ones.

    read: gives so many rows. spec_of: gives a job's spec by its id.
    """
    if not 2 <= len(dataset.labels) <= limits.LABELS:
        raise Conflict(
            f"A synthesize job needs 2 to {limits.LABELS} labels, and this dataset has {len(dataset.labels):,}. "
            "Clone the job that made its samples instead.",
            "unsuited_labels",
        )
    most = min(_MOST_OF_A_LABEL, limits.SYNTHESIS_EXAMPLES // len(dataset.labels))
    kept = {label: read(RowFilter(label=label, status="kept"), most) for label in dataset.labels}
    examples = [
        {"text": row.text.replace("\0", ""), "label": label}
        for label in dataset.labels
        for row in kept[label] or read(RowFilter(label=label, status="undecided", sort="doubt"), _STAND_INS)
    ]
    is_described = "about" in dataset.spec
    spec = {name: dataset.spec[name] for name in _INHERITED if is_described and name in dataset.spec}
    spec |= _writer(dataset, spec_of) | {
        "name": f"More like {dataset.name}"[:200],
        "labels": dataset.spec["labels"] if is_described else {label: meaning_of(label) for label in dataset.labels},
        "examples": examples,
        "seed": crc32(dataset.id.encode()),  # another than the dataset's, which would write its rows again
    }
    if test := [each for each in spec_of(dataset.job).get("test", ()) if each["label"] in spec["labels"]]:
        spec["test"] = test
    unreviewed = [label for label in dataset.labels if not kept[label]]
    return {"kind": "synthesize", "spec": spec, "metadata": {"unreviewed": unreviewed} if unreviewed else {}}


def _writer(dataset: Dataset, spec_of: Callable[[str], Mapping[str, Any]]) -> dict[str, Any]:
    """The fields that name the chat model that wrote the dataset, just as it ran. Empty unless one wrote it all."""
    pins = [{name: own.get(key) for name, key in _PINS.items()} for own in dataset.sources.values()]
    if dataset.has_real_texts or not pins or any(each != pins[0] for each in pins):
        return {}
    spec: Mapping[str, Any] = dataset.spec
    if "about" not in spec:
        try:
            spec = spec_of(next(iter(dataset.sources)))
        except NotFound:
            return {}
        chats = (
            each.get("system") is not None or each.get("messages") for each in spec["conditions"] + spec["prompts"]
        )
        if not any(chats):
            return {}
    fields = pins[0] | {name: spec.get(name) for name in _TEMPLATE_FIELDS}
    return {name: value for name, value in fields.items() if value}
