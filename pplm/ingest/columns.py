"""Which column is which field."""

import json
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from statistics import mean
from typing import Any

import regex

from pplm.errors import FieldError, InvalidInput, invalid, quoted, suggest
from pplm.ingest.formats.headers import LIKE_TEXT, TEXT, plain_name
from pplm.ingest.paths import at_path, text_paths
from pplm.ingest.table import Table

_JUDGED = 1000  # rows that a column is judged by
_PROSE = 3  # words
# A run that begins with a letter and holds no digit, or two characters of a script that has no spaces.
_WORD = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]{1,2}|(?<!\S)\W{0,3}+\p{L}[^\s\d]*?(?=$|\s|\p{Han})")


class Columns:
    """The choice of a table's column for each field. `field` is the path of a request's `columns`."""

    def __init__(self, table: Table, field: str, remembered: Mapping[str, str | None] | None = None) -> None:
        self.table, self._field, self._remembered = table, field, remembered or {}
        self.chosen: dict[str, str | None] = {}

    def choose(self, named: Mapping[str, str | None], fields: Collection[str]) -> None:
        by_name = {plain_name(column): column for column in self.table.columns}
        for key, name in named.items():
            if key not in fields:
                raise invalid(self._field, f"{quoted(key)} is no field that a column can fill. {suggest(key, fields)}")
            is_exact = name is None or name in self.table.columns
            self.chosen[key] = name if is_exact else by_name.get(plain_name(name)) or self._from_path(key, str(name))

    def recall(self, *keys: str) -> None:
        """Take the columns that stay with the file, where the request names none and the table as read has them."""
        for key in keys:
            if key not in self.chosen and (name := self._remembered.get(key)) and name not in self.chosen.values():
                with suppress(InvalidInput):
                    self.choose({key: name}, keys)

    def used(self) -> dict[str, str]:
        return {key: column for key, column in self.chosen.items() if column}

    def shown(self, column: str) -> str:
        """A column as a warning names it."""
        return quoted(column) if self.table.is_header_sure else f"column {self.table.columns.index(column) + 1}"

    def _from_path(self, key: str, path: str) -> str:
        """Make a column of what stands at a dotted path."""
        table = self.table
        found = [at_path(row, path) for row in table.rows] if "." in path else []
        if all(value is None for value in found):
            hint = suggest(path, [*table.columns, *text_paths(table)])
            raise invalid(f"{self._field}.{key}", f"{table.filename} has no column {quoted(path)}. {hint}")
        table.rows = [
            row if value is None else row | {path: value} for row, value in zip(table.rows, found, strict=True)
        ]
        table.columns = [*table.columns, path]
        return path

    def free(self) -> list[str]:
        return [column for column in self.table.columns if column not in self.chosen.values()]

    def candidates(self) -> list[str]:
        """The free columns that could be guessed to hold texts or labels."""
        others = {*self.table.bookkeeping, *self.table.questions}
        return [each for each in self.free() if each not in others and plain_name(each) not in ("id", "label")]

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

    def text(self, more_names: Collection[str] = (), needs_prose: bool = False) -> str:
        """The column of the texts: by its name, or as the one that holds prose."""
        is_named = bool(self.chosen.get("text"))
        if column := self.by_name("text", TEXT):
            return column if is_named or self._is_flat(column) else self._nested_text(column)
        is_alone = len(self.table.columns) == 1
        free = self.free() if is_alone else self.candidates()
        words = {column: self._mean_words(column) for column in free if self._is_flat(column)}
        prose = [column for column in words if words[column] >= _PROSE]
        if "text" not in self.chosen and (usual := [each for each in words if plain_name(each) in LIKE_TEXT]):
            rivals = [each for each in prose if each not in usual and self._outdoes(each, usual[0], words)]
            return self.only("text", [each for each in words if each in usual + rivals])
        usual = [each for each in words if plain_name(each) in more_names]
        if "text" not in self.chosen and usual and (not needs_prose or not prose or set(prose) & set(usual)):
            return self.only("text", usual)
        paths = text_paths(self.table)
        if (free and not words) or (not prose and any(_words_in(text) >= _PROSE for text in paths.values())):
            raise self._unknown_layout()
        if needs_prose and not prose and self.table.has_header is not False and len(self.table.columns) > 2:
            return self.only("text", [])
        longest = max(words.values(), default=0)
        return self.only("text", [each for each in words if is_alone or words[each] > longest / 2 or each in prose])

    def _outdoes(self, rival: str, column: str, words: Mapping[str, float]) -> bool:
        """Whether a column with a usual name, such as "Comment", may hold only remarks on the rival's texts."""
        filled = {each: sum(each in row for row in self.table.rows[:_JUDGED]) for each in (rival, column)}
        return plain_name(column) == "comment" or words[column] < _PROSE or filled[column] < filled[rival]

    def _is_flat(self, column: str) -> bool:
        """Whether the column's first cell is a single value."""
        first = next((row[column] for row in self.table.rows if column in row), "")
        return not isinstance(first, list | dict)

    def _nested_text(self, column: str) -> str:
        if f"{column}.text" not in text_paths(self.table):
            raise self._unknown_layout()
        self.chosen["text"] = path = self._from_path("text", f"{column}.text")
        return path

    def _unknown_layout(self) -> InvalidInput:
        flat = {column: cell for column, cell in self.table.rows[0].items() if isinstance(cell, str)}
        texts = sorted((flat | text_paths(self.table)).items(), key=lambda each: -_words_in(each[1]))[:10]
        shown = ", ".join(f"{quoted(path)} ({quoted(text[:40])})" for path, text in texts)
        where = f"These paths hold text: {shown}. Name one here." if texts else "None of its first rows holds text."
        return invalid(f"{self._field}.text", f"{self.table.filename} is in no layout that is known. {where}")

    def _mean_words(self, column: str) -> float:
        cells = [str(row[column]) for row in self.table.rows[:_JUDGED] if column in row]
        return mean(map(_words_in, cells)) if len(set(cells)) > 1 or len(self.table.rows) == len(cells) == 1 else 0


def _words_in(text: str) -> int:
    return len(_WORD.findall(text[:300]))


def as_text(value: Any) -> Any:
    return json.dumps(value) if isinstance(value, int | float) else value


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
