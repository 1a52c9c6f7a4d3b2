"""Which column is which field, and a table's rows as prompts, examples or words."""

import json
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from statistics import mean
from typing import Any

from pplm.errors import FieldError, InvalidInput, PplmError, invalid, quoted, suggest
from pplm.ingest.headers import LIKE_LABEL, LIKE_TEXT, TEXT, WORD, plain_name
from pplm.ingest.table import Table
from pplm.spec.parsing import check_plain, read_json

_JUDGED = 1000  # rows that a column is judged by


class Columns:
    """The choice of a table's column for each field. `named` is the request's `columns`, and `field` its path."""

    def __init__(self, table: Table, named: Mapping[str, str | None], field: str, fields: Collection[str]) -> None:
        self.table, self._field = table, field
        self.chosen: dict[str, str | None] = {}
        by_name = {plain_name(column): column for column in table.columns}
        for key, name in named.items():
            if key not in fields:
                raise invalid(field, f"{quoted(key)} is no field that a column can fill. {suggest(key, fields)}")
            self.chosen[key] = name if name is None or name in table.columns else by_name.get(plain_name(name))
            if name is not None and self.chosen[key] is None:
                hint = suggest(name, table.columns)
                raise invalid(f"{field}.{key}", f"{table.filename} has no column {quoted(name)}. {hint}")

    def free(self) -> list[str]:
        return [column for column in self.table.columns if column not in self.chosen.values()]

    def by_name(self, key: str, *names: Collection[str]) -> str | None:
        """The column that was named, or else the one with a name from the first group of `names` that has any."""
        for group in () if key in self.chosen else names:
            if found := [column for column in self.free() if plain_name(column) in group]:
                return self.only(key, found)
        return self.chosen.get(key)

    def only(self, key: str, candidates: Sequence[str]) -> str:
        if len(candidates) != 1:
            listed = ", ".join(map(quoted, (candidates or self.table.columns)[:20]))
            cause = (
                f"could have the {key} in any of {listed}"
                if candidates
                else f"has only {listed}, and no column for the {key}"
            )
            raise invalid(f"{self._field}.{key}", f"{self.table.filename} {cause}. Name the column here.")
        self.chosen[key] = candidates[0]
        return candidates[0]

    def text(self) -> str:
        """The column of the texts: by its name, or as the one that holds prose."""
        if column := self.by_name("text", TEXT, LIKE_TEXT):
            return column
        free = [column for column in self.free() if plain_name(column) not in ("id", "label")] or self.free()
        words = {column: self._mean_words(column) for column in free}
        longest = max(words.values(), default=0)
        return self.only(
            "text", [column for column in free if words[column] > longest / 2 or words[column] >= 3] or free
        )

    def _mean_words(self, column: str) -> float:
        cells = [str(row[column]) for row in self.table.rows[:_JUDGED] if column in row]
        return mean([len(re.findall(r"[^\W\d]+", cell)) for cell in cells] or [0]) if len(set(cells)) > 1 else 0


def as_text(value: Any) -> Any:
    return json.dumps(value) if isinstance(value, int | float) else value


def prompts_from(
    columns: Columns, placeholders: Collection[str], needs_text: bool, for_trained: bool = False
) -> list[dict[str, Any]]:
    """A table's rows as prompts.

    `placeholders` are those of the job's templates, whose spelling the metadata's keys follow.
    """
    table, id_is_named = columns.table, "id" in columns.chosen
    own = {key: columns.by_name(key, [key]) for key in ("messages", "id", "conditions", "metadata")}
    # Only for a trained generator, since for any other model these columns are metadata.
    own |= {key: columns.by_name(key, [plain_name(key)] * for_trained) for key in ("texts", "source_label")}
    if for_trained:
        columns.by_name("text", TEXT, ["source"])
    text = columns.text() if needs_text and not (own["messages"] or own["texts"]) else columns.by_name("text", TEXT)
    if (
        own["id"]
        and not id_is_named
        and len({as_text(row[own["id"]]) for row in table.rows if isinstance(row.get(own["id"]), str | int)})
        < len(table.rows)
    ):
        table.warn(f"the column {quoted(own['id'])} has gaps or repeats, so it is metadata and not the prompts' ids.")
        own["id"] = columns.chosen["id"] = None
    spelt = {plain_name(name): name for name in placeholders}
    keys = {column: spelt.get(plain_name(column), column) for column in table.columns}
    keys = {column: key for column, key in keys.items() if column in columns.free() or key in placeholders}
    prompts, empty = [], []
    for number, row in zip(table.numbers, table.rows, strict=True):
        prompt = {key: _field(key, row[column]) for key, column in own.items() if column in row}
        metadata = prompt.get("metadata", {})
        others = {key: row[column] for column, key in keys.items() if column in row}
        prompt["metadata"] = (metadata if isinstance(metadata, dict) else {"metadata": metadata}) | others
        if text in row or not prompt.keys() & {"messages", "texts"}:
            prompt["text"] = as_text(row.get(text or "", ""))
            empty += [number] if text and text not in row else []
        prompts.append(prompt)
    if empty:
        others_too = f", as are {len(empty) - 1:,} more" if empty[1:] else ""
        table.warn(f"has nothing under {quoted(str(text))}, so it is the empty prompt{others_too}.", empty[0])
    return prompts


def _field(key: str, value: Any) -> Any:
    """A cell as a prompt's field.

    A spreadsheet's cell holds a list or an object as JSON, or names with commas between them.
    """
    if key in ("id", "source_label"):
        return as_text(value)
    if isinstance(value, str) and value[:1] in ("[", "{"):
        with suppress(PplmError):
            check_plain(parsed := read_json(value.encode()))
            return parsed
    if key == "conditions" and isinstance(names := as_text(value), str):
        return [name.strip() for name in re.split("[,;]", names) if name.strip()] or None
    return value


def examples_from(columns: Columns) -> list[dict[str, Any]]:
    columns.by_name("label", ["label"])
    text = columns.text()
    label = columns.by_name("label", LIKE_LABEL) or columns.only("label", _like_labels(columns))
    return _examples(columns.table, {"text": text, "label": label})


def training_examples_from(columns: Columns, takes_labels: bool, has_pairs: bool | None) -> list[dict[str, Any]]:
    """A table's rows as a generator's examples.

    Unless the job says, they are pairs if columns are named so. Only a column of a label's name holds labels.
    """
    named = {key for key, column in columns.chosen.items() if column}
    if has_pairs is None:
        by_headers = {"source", "target"} <= set(map(plain_name, columns.table.columns)) and not named
        has_pairs = by_headers or bool(named & {"source", "target"})
    if has_pairs:
        found = {key: columns.by_name(key, [key]) for key in ("source", "target")}
        if not any(found.values()) and len(free := columns.free()) == 2:
            columns.table.warn(f"{quoted(free[0])} is taken for the source and {quoted(free[1])} for the target.")
            found = dict(zip(found, free, strict=True))
            columns.chosen |= found
        return _examples(columns.table, {key: found[key] or columns.only(key, columns.free()) for key in found})
    columns.by_name("label", ["label"] * takes_labels)
    text, label = columns.text(), columns.by_name("label", LIKE_LABEL if takes_labels else ())
    if takes_labels and "label" not in columns.chosen and (free := columns.free()):
        columns.table.warn(f"no labels are read. If {quoted(free[0])} holds them, name it in columns.label.")
    return _examples(columns.table, {"text": text} | ({"label": label} if label else {}))


def _examples(table: Table, columns: Mapping[str, str]) -> list[dict[str, Any]]:
    for number, row in zip(table.numbers, table.rows, strict=True):
        if lacking := next((column for column in columns.values() if column not in row), None):
            raise table.error(f"has nothing under {quoted(lacking)}. Fill it in, or remove the row.", number)
    return [{key: as_text(row[column]) for key, column in columns.items()} for row in table.rows]


def _like_labels(columns: Columns) -> list[str]:
    """The free columns whose values repeat, as an id's do not."""
    rows, free = columns.table.rows, columns.free()
    return [column for column in free if len({str(row.get(column)) for row in rows}) < len(rows)] or free


def words_from(columns: Columns) -> list[Any]:
    column = columns.by_name("text", WORD) or columns.text()
    return [as_text(row.get(column, "")) for row in columns.table.rows]


@contextmanager
def errors_by_line(table: Table, field: str) -> Iterator[None]:
    """Has errors name a line of the file in place of an item of `field`, which the user never wrote."""

    def located(text: str) -> str:
        item = rf"(?:spec\.)?\b{field}\[(\d+)](?:\.(\w+))?"
        return re.sub(
            item,
            lambda at: table.place(table.numbers[int(at[1]) % len(table.numbers)]) + (f", {at[2]}" if at[2] else ""),
            text,
        )

    try:
        yield
    except InvalidInput as error:
        whole = (field, f"spec.{field}")
        found = (
            FieldError(
                f"{table.filename}, {field}" if each.field in whole else located(each.field), located(each.message)
            )
            for each in error.errors
        )
        raise InvalidInput(*found) from None
