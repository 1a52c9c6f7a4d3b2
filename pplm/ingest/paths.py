"""Dotted paths into nested rows, such as `prompt.text` or `turns.0`."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from pplm.errors import PplmError
from pplm.ingest.table import Table
from pplm.spec.parsing import check_plain, read_json

_SEARCHED_ROWS, _MOST_PATHS = 20, 50
_PYTHON_LIST = re.compile(r"\[(?:'[^']*+',? ?)++]")  # as pandas writes a list in a CSV cell


def structured(cell: Any) -> Any:
    """A cell's list or object, which a spreadsheet holds as JSON. Any other cell stays as it is."""
    if isinstance(cell, str) and cell[:1] in ("[", "{"):
        with suppress(PplmError):
            check_plain(parsed := read_json(cell))
            return parsed
    return cell


def listed(cell: Any) -> list[Any]:
    """The items of a cell that holds a list, or else the cell itself."""
    if isinstance(cell, str) and _PYTHON_LIST.fullmatch(cell):
        return cell.split("'")[1::2]
    cell = structured(cell)
    return cell if isinstance(cell, list) else [] if cell is None else [cell]


def at_path(value: Any, path: str) -> Any:
    """What stands at the path, or None. A number is a position in a list, and -1 is the last."""
    while path:
        value = structured(value)
        # A key may hold dots, so the longest one that the path begins with is taken.
        starts = [path, *(path[: dot.start()] for dot in reversed(list(re.finditer(r"\.", path))))]
        step = next((each for each in starts if isinstance(value, dict) and each in value), starts[-1])
        path = path[len(step) + 1 :]
        if isinstance(value, list) and re.fullmatch("-?[0-9]{1,9}", step) and -len(value) <= int(step) < len(value):
            value = value[int(step)]
        elif isinstance(value, dict):
            value = value.get(step)
        else:
            return None
    return value


def text_paths(table: Table) -> dict[str, str]:
    """The paths within nested columns that hold text, each with an example. A list's first two items stand for it."""
    found: dict[str, str] = {}
    for row in table.rows[:_SEARCHED_ROWS]:
        for column, cell in row.items():
            for path, text in () if isinstance(cell, str) else _texts(column, cell):
                found.setdefault(path, text)
                if len(found) == _MOST_PATHS:
                    return found
    return found


def _texts(path: str, value: Any) -> Iterator[tuple[str, str]]:
    if len(path) > 200:  # too long to be named
        return
    if isinstance(value, str) and value.strip():
        yield path, value
    elif isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value[:2]):
            yield from _texts(f"{path}.{key}", item)
