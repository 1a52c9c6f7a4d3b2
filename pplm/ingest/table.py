"""What every kind of file is read into."""

import math
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from datetime import datetime, time
from decimal import Decimal
from typing import Any, TypeVar

from pplm.errors import InvalidInput, invalid
from pplm.spec import limits

Numbered = TypeVar("Numbered", bound=tuple[int, Any])
_ABOVE_THE_DATA = 100  # rows allowed for a title and a header
SHORT_NAME = 32  # characters of a column's or a field's name that do not count as text


@dataclass
class Table:
    filename: str
    unit: str = "line"  # what `numbers` count
    columns: list[str] = field(default_factory=list)
    rows: list[dict[str, Any]] = field(default_factory=list)  # without their empty cells
    numbers: list[int] = field(default_factory=list)  # where each row is in the file
    sheet: str | None = None
    encoding: str | None = None
    delimiter: str | None = None  # as a request names it
    has_header: bool | None = None  # None in a format whose rows name their fields
    sheets: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    is_header_sure: bool = True  # if not, the names of the columns may be a row of the user's data
    is_export: bool = False  # of a labelling tool
    questions: list[str] = field(default_factory=list)  # the columns of the answers that people gave in that tool
    bookkeeping: set[str] = field(default_factory=set)  # the tool's own columns
    left_out: int = 0  # rows that were turned down there, or never labelled

    def place(self, number: int | None = None) -> str:
        return self.filename if number is None else f"{self.filename}, {self.unit} {number}"

    def error(self, message: str, number: int | None = None) -> InvalidInput:
        return invalid(self.place(number), message)

    def warn(self, message: str, number: int | None = None) -> None:
        """A warning is stored with jobs and datasets, so it names a place and never quotes a row."""
        self.warnings.append(f"{self.place(number)}: {message}")

    def keep(self, is_kept: Callable[[dict[str, Any]], bool]) -> None:
        kept = [(number, row) for number, row in zip(self.numbers, self.rows, strict=True) if is_kept(row)]
        self.numbers, self.rows = [number for number, _ in kept], [row for _, row in kept]

    def within_limits(self, rows: Iterable[Numbered]) -> list[Numbered]:
        """The rows, or an error at the first one past a limit. A little is allowed for a title and a header."""
        kept: list[Numbered] = []
        cells = characters = 0
        for row in rows:
            kept.append(row)
            number, values = row[0], row[1].values() if isinstance(row[1], dict) else row[1]
            own = extent([row[1]])
            cells, characters = cells + own[0], characters + own[1]
            if len(values) > limits.FILE_COLUMNS:
                raise self.error(f"has more than {limits.FILE_COLUMNS} columns. Remove some.", number)
            if len(kept) > limits.FILE_ROWS + _ABOVE_THE_DATA:
                raise self.too_many_rows()
            if cells > limits.VALUES + _ABOVE_THE_DATA * limits.FILE_COLUMNS or characters > limits.BODY_BYTES:
                raise self.too_much()
        return kept

    def too_many_rows(self) -> InvalidInput:
        return self.error(f"has more than {limits.FILE_ROWS:,} rows. Split it.")

    def too_much(self) -> InvalidInput:
        return self.error(
            f"holds more than {limits.VALUES:,} cells or {limits.BODY_BYTES // 2**20} MiB of text. A long "
            "name of a column counts in each row. Split the file, or shorten the names."
        )

    def too_packed(self) -> InvalidInput:
        return self.error(f"unpacks to more than {limits.UNPACKED_BYTES // 2**20} MiB. Split it.")


def extent(items: Collection[Any]) -> tuple[int, int]:
    """The number of values within these lists and objects, at any depth, and the characters of their texts and names.

    A list or an object within them counts as one value only if it is empty.
    """
    values = characters = 0
    pending = list(items)
    while pending:
        if isinstance(item := pending.pop(), dict):
            characters += sum(len(key) - SHORT_NAME for key in item if len(key) > SHORT_NAME)
            item = item.values()
        values += len(item)
        for value in item:
            if type(value) is str:
                characters += len(value)
            elif value and isinstance(value, list | dict):
                pending.append(value)
                values -= 1
    return values, characters


def json_value(value: Any) -> Any:
    """A typed cell as JSON has it. None is an empty cell."""
    if isinstance(value, float):
        return None if not math.isfinite(value) else int(value) if value.is_integer() and abs(value) < 1e15 else value
    if isinstance(value, str | int | None):
        return value
    if isinstance(value, list | tuple):
        return list(map(json_value, value))
    if isinstance(value, dict):
        return {key: json_value(item) for key, item in value.items()}
    if isinstance(value, datetime):
        return (value.date() if value.time() == time() else value).isoformat()
    if isinstance(value, bytes):
        return value.decode()
    return json_value(float(value)) if isinstance(value, Decimal) else str(value)
