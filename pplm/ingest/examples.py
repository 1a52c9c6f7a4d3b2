"""A table's rows as labelled examples, as texts to label, or as a generator's texts or pairs."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from pplm.errors import quoted
from pplm.ingest.columns import Columns, as_text
from pplm.ingest.formats.headers import LIKE_LABEL, QUESTION, WORD, plain_name
from pplm.ingest.labels import labels_in, labels_of
from pplm.ingest.prompts import metadata_keys
from pplm.ingest.table import Table
from pplm.spec.datasets.examples import matching_label


def examples_from(columns: Columns) -> list[dict[str, Any]]:
    columns.recall("text", "label")
    label = _answers(columns) or columns.by_name("label", ["label"])
    text = columns.text((*QUESTION, *WORD), needs_prose=True)
    label = label or columns.by_name("label", LIKE_LABEL) or _repeating(columns)
    return _examples(columns.table, {"text": text, "label": label})


def texts_from(columns: Columns, labels: Collection[str]) -> list[dict[str, Any]]:
    """A table's rows as texts to label, of which some may have a label already. labels: the task's."""
    table = columns.table
    columns.recall("text", "label")
    label = _answers(columns) or columns.by_name("label", ["label"])
    text = columns.text((*QUESTION, *WORD))
    # A column such as "category" may be about something else, so its values must be the task's labels.
    for column in columns.free() if "label" not in columns.chosen else ():
        values = {str(each).strip() for row in table.rows for each in labels_in(row.get(column))}
        if plain_name(column) in LIKE_LABEL and values and all(matching_label(each, labels) for each in values):
            label = columns.only("label", [column])
            break
    keys = metadata_keys(columns, (), ())
    texts = [
        {"text": as_text(row.get(text, "")), "metadata": {key: row[key] for key in keys if key in row}}
        for row in table.rows
    ]
    if label and (places := [at for at, row in enumerate(table.rows) if labels_in(row.get(label))]):
        given = replace(table, rows=[table.rows[at] for at in places], numbers=[table.numbers[at] for at in places])
        for at, own in zip(places, labels_of(given, label), strict=True):
            texts[at]["label"] = own
    return texts


def training_examples_from(columns: Columns, takes_labels: bool, has_pairs: bool | None) -> list[dict[str, Any]]:
    """A table's rows as a generator's examples.

    Unless the job says, they are pairs if columns are named so. Only a column of a label's name holds labels.
    """
    if has_pairs or (has_pairs is None and not columns.chosen.get("text")):
        columns.recall("source", "target")
    named = {key for key, column in columns.chosen.items() if column}
    if has_pairs is None:
        by_headers = {"source", "target"} <= set(map(plain_name, columns.table.columns)) and not named
        has_pairs = by_headers or bool(named & {"source", "target"})
    if has_pairs:
        found = {key: columns.by_name(key, [key]) for key in ("source", "target")}
        if not any(found.values()) and len(free := columns.free()) == 2:
            columns.table.warn(
                "the first of its two columns is taken for the source, and the other for the target. "
                'If that is wrong, set "columns.source" and "columns.target".'
            )
            found = dict(zip(found, free, strict=True))
            columns.chosen |= found
        return _examples(columns.table, {key: found[key] or columns.only(key, columns.free()) for key in found})
    columns.recall("text", *["label"] * takes_labels)
    label = (takes_labels and _answers(columns)) or columns.by_name("label", ["label"] * takes_labels)
    text, label = columns.text(), label or columns.by_name("label", LIKE_LABEL if takes_labels else ())
    if takes_labels and "label" not in columns.chosen and (others := columns.candidates()):
        columns.table.warn(f"no labels are read. If {columns.shown(others[0])} holds them, name it in columns.label.")
    return _examples(columns.table, {"text": text} | ({"label": label} if label else {}))


def _answers(columns: Columns) -> str | None:
    """The question of a labelling tool whose answers are the labels."""
    if "label" in columns.chosen or not (questions := columns.table.questions):
        return None
    usual = [each for each in questions if plain_name(each.removesuffix(".responses")) in ("label", *LIKE_LABEL)]
    return columns.only("label", usual or questions)


def _repeating(columns: Columns) -> str:
    """The only column whose values repeat, as an id's do not."""
    rows, free = columns.table.rows, columns.candidates()
    repeating = [column for column in free if len({str(row.get(column)) for row in rows}) < len(rows)]
    label = columns.only("label", repeating or free)
    if free[1:] and columns.table.has_header is not False:
        columns.table.warn(f'{columns.shown(label)} was taken for the label. If that is wrong, set "columns.label".')
    return label


def _examples(table: Table, columns: Mapping[str, str]) -> list[dict[str, Any]]:
    if label := columns.get("label"):
        # An export has the rows that nobody has labelled yet. In a user's own table, such a row is a slip.
        before = len(table.rows)
        table.keep(lambda row: bool(labels_in(row[label])) if label in row else not table.is_export)
        table.left_out += before - len(table.rows)
        if not table.rows:
            raise table.error(f"has no labels under {quoted(label)}. Label some rows, or choose another column.")
    for number, row in zip(table.numbers, table.rows, strict=True):
        if lacking := next((column for column in columns.values() if column not in row), None):
            raise table.error(f"has nothing under {quoted(lacking)}. Fill it in, or remove the row.", number)
    examples = [{key: as_text(row[column]) for key, column in columns.items()} for row in table.rows]
    for example, own in zip(examples, labels_of(table, label), strict=True) if label else ():
        example["label"] = own
    return examples
