"""What a `synthesize` job takes from the dataset that it extends."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from pplm.datasets.candidates import Candidate
from pplm.datasets.classifier import training_split
from pplm.spec.datasets.dataset import Dataset, DatasetRow
from pplm.spec.datasets.examples import OwnText

_MOST_TEXTS, _FEWEST_OF_A_LABEL = 5_000, 20


def old_rows(rows: Sequence[Candidate]) -> dict[str, int]:
    return Counter(filter(None, (each.reviewed_label for each in rows)))


def real_texts_of(dataset: Dataset, rows: Sequence[Candidate]) -> list[OwnText]:
    """The surest real texts of each label in the training split. Only a label that a person gave goes with one."""
    by_label, split = defaultdict[str, list[DatasetRow]](list), training_split(dataset)
    for row in (each.reviewed() for each in rows if each.reviewed_label and each.split == split):
        by_label[row.label] += [] if row.confidence is None else [row]
    most = max(_FEWEST_OF_A_LABEL, _MOST_TEXTS // len(dataset.labels))
    surest = (sorted(own, key=lambda row: -(row.confidence or 0))[:most] for own in by_label.values())
    return [OwnText(text=row.text, label=row.label if row.confidence == 1 else None) for own in surest for row in own]
