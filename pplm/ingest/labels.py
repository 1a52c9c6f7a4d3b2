"""The labels in a table's cells, and the spellings that one label may have."""

import re
from collections import defaultdict
from collections.abc import Collection
from typing import Any
from unicodedata import normalize

from pplm.errors import quoted
from pplm.ingest.columns import as_text
from pplm.ingest.paths import listed
from pplm.ingest.table import Table
from pplm.spec.datasets.examples import matching_label
from pplm.spec.datasets.labels import label_key

_WHOLE_FLOAT = re.compile(r"(?<=[0-9])[.,]00?$")
_ROWS, _NAMES = ("examples", "texts", "test"), ("labels", "per_label", "class_weights")


def labels_in(cell: Any) -> list[Any]:
    """A cell's labels, each once. An object is Label Studio's {"choices": […]}, or spaCy's score for each label."""
    found = listed(cell)
    if len(found) == 1 and isinstance(fields := found[0], dict):
        if "choices" in fields:
            found = listed(fields["choices"])
        elif all(isinstance(score, int | float) for score in fields.values()):
            found = [name for name, score in fields.items() if score >= 0.5]
    return list({str(label): label for label in map(as_text, found) if label is not None}.values())


def labels_of(table: Table, column: str) -> list[str]:
    """Each row's one label."""
    labels = []
    for number, row in zip(table.numbers, table.rows, strict=True):
        found = labels_in(row[column])
        if not all(isinstance(each, str) for each in found):
            raise table.error(f"has no label for the whole text under {quoted(column)}. Choose another column.", number)
        if found[1:]:
            raise table.error(f"has several labels ({_shown(found)}), and a text takes one. Keep one.", number)
        labels.append(found[0].strip())
    if all(re.fullmatch(r"[-+]?[0-9]+", _WHOLE_FLOAT.sub("", label)) for label in set(labels)):
        return [_WHOLE_FLOAT.sub("", label) for label in labels]  # as pandas saves a column that once had a gap
    first_lines = dict(zip(reversed(labels), reversed(table.numbers), strict=True))
    spelt, alike = dict[str, str](), dict[str, str]()
    for label in dict.fromkeys(labels):
        if parts := _joined(label, first_lines):
            fix = "Keep one, or rename it if it is a label of its own"
            raise table.error(f"has several labels ({_shown(parts)}), and a text takes one. {fix}.", first_lines[label])
        spelt[label] = twin = alike.setdefault(label_key(label), label)
        if not matching_label(label, [twin]):
            cause = f"has the label {quoted(label)}, and {table.unit} {first_lines[twin]} has {quoted(twin)}"
            raise table.error(f"{cause}. Spell them alike.", first_lines[label])
    return [spelt[label] if label.isascii() else label for label in labels]  # `unify_labels` composes the others


def _joined(label: str, labels: Collection[str]) -> list[str]:
    """The labels that a cell joins, as doccano does with "#". Marks that names also hold need more evidence."""
    for marks, enough in (("[#|;\n]", any), ("[,/+&]", all)):
        parts = [part.strip() for part in re.split(marks, label)]
        if parts[1:] and all(parts) and enough(part in labels for part in parts):
            return parts
    return []


def _shown(labels: list[str]) -> str:
    return ", ".join(map(quoted, labels[:5]))


def unify_labels(spec: dict[str, Any]) -> None:
    """Compose each label that an unchecked spec spells in several Unicode normal forms. Any other stays as typed."""
    rows = [row for key in _ROWS if isinstance(spec.get(key), list) for row in spec[key] if isinstance(row, dict)]
    lists = {key: spec[key] for key in _NAMES if isinstance(spec.get(key), list | dict)}
    given = [*(row.get("label") for row in rows), *(name for names in lists.values() for name in names)]
    spellings = defaultdict(set)
    for label in {each for each in given if isinstance(each, str) and not each.isascii() and len(each) <= 1000}:
        spellings[normalize("NFC", label.strip())].add(label)
    if not (composed := {each: label for label, own in spellings.items() if len(own) > 1 for each in own}):
        return

    def spelt(label: Any) -> Any:
        return composed.get(label, label) if isinstance(label, str) else label

    def relabelled(row: Any) -> Any:
        return row | {"label": spelt(row["label"])} if isinstance(row, dict) and "label" in row else row

    spec |= {key: list(map(relabelled, spec[key])) for key in _ROWS if isinstance(spec.get(key), list)}
    for key, names in lists.items():
        renamed = list(map(spelt, names)) if isinstance(names, list) else {spelt(name): names[name] for name in names}
        if len(renamed) == len(names):  # else it names one label twice, which its own check refuses
            spec[key] = renamed
