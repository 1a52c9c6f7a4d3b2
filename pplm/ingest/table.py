"""What every kind of file is read into."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime, time
from decimal import Decimal
from typing import Any, TypeVar

from charset_normalizer import from_bytes

from pplm.errors import InvalidInput, invalid
from pplm.spec import limits

Numbered = TypeVar("Numbered", bound=tuple[int, Any])


@dataclass
class Table:
    filename: str
    unit: str = "line"  # what `numbers` count
    columns: list[str] = field(default_factory=list)
    rows: list[dict[str, Any]] = field(default_factory=list)  # without their empty cells
    numbers: list[int] = field(default_factory=list)  # where each row is in the file
    sheet: str | None = None
    sheets: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def place(self, number: int | None = None) -> str:
        return self.filename if number is None else f"{self.filename}, {self.unit} {number}"

    def error(self, message: str, number: int | None = None) -> InvalidInput:
        return invalid(self.place(number), message)

    def warn(self, message: str, number: int | None = None) -> None:
        self.warnings.append(f"{self.place(number)}: {message}")

    def within_limits(self, rows: Iterable[Numbered]) -> list[Numbered]:
        """The rows, or an error at the first one past a limit. A little is allowed for a title and a header."""
        kept: list[Numbered] = []
        cells = characters = 0
        for row in rows:
            kept.append(row)
            number, values = row[0], row[1].values() if isinstance(row[1], dict) else row[1]
            cells += len(values)
            characters += sum(len(value) for value in values if isinstance(value, str))
            if len(values) > limits.FILE_COLUMNS:
                raise self.error(f"has more than {limits.FILE_COLUMNS} columns. Remove some.", number)
            if len(kept) > limits.FILE_ROWS + 100:
                raise self.too_many_rows()
            if cells > limits.VALUES or characters > limits.BODY_BYTES:
                raise self.too_much()
        return kept

    def too_many_rows(self) -> InvalidInput:
        return self.error(f"has more than {limits.FILE_ROWS:,} rows. Split it.")

    def too_much(self) -> InvalidInput:
        return self.error(
            f"holds more than {limits.VALUES:,} cells or {limits.BODY_BYTES // 2**20} MiB of text. Split it."
        )

    def too_packed(self) -> InvalidInput:
        return self.error(f"unpacks to more than {limits.UNPACKED_BYTES // 2**20} MiB. Split it.")


def decode(content: bytes, filename: str) -> str:
    """A file's text, with every line break as \\n."""
    found = from_bytes(content, cp_isolation=["utf_8", "utf_16", "utf_32", "cp1252"], threshold=1).best()
    if found is None or "\0" in (text := str(found)):
        raise invalid(filename, "is not text. Save it as UTF-8, or give it the extension of what it is.")
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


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
