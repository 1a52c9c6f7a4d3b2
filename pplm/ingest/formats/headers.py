"""From a grid of cells to named columns: finding the header, if there is one, below any title."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from statistics import mean
from typing import Any

from pplm.ingest.table import Table

Grid = Sequence[tuple[int, Sequence[Any]]]

TEXT = ("text", "prompt")
LIKE_TEXT = ("texts", "prompts", "sentence", "sentences", "review", "content", "comment", "message", "headline")
LIKE_LABEL = ("labels", "class", "category", "sentiment", "target", "topic", "tag", "intent", "cats")
QUESTION = ("question", "instruction", "query", "problem")  # a prompt's names, beside an answer's
WORD = ("word", "words", "term", "terms", "phrase", "phrases", "keyword", "keywords")
_KNOWN = {*TEXT, *LIKE_TEXT, *LIKE_LABEL, *WORD, "label", "id", "messages", "conditions", "metadata"}
TOP = 20  # rows that may hold the header
_COMPARED = 200  # rows below it that it is compared with
_NUMBER = re.compile(r"[-+]?\d[\d.,:/ -]*%?")


@dataclass(frozen=True)
class Hints:
    """What the user has said about how to read a file."""

    header: bool | None = None
    names: Collection[str] = ()
    encoding: str | None = None
    delimiter: str | None = None

    def sure(self) -> set[str]:
        return {*TEXT, *map(plain_name, self.names)}

    def known_in(self, cells: Iterable[Any]) -> set[str]:
        return set(map(plain_name, cells)) & {*_KNOWN, *map(plain_name, self.names)}


def plain_name(name: Any) -> str:
    """A key that names share if they differ only in case, or in spaces and underscores."""
    return " ".join(str(name).casefold().replace("_", " ").split())


def fill(table: Table, rows: Iterable[tuple[int, Sequence[Any]]], hints: Hints, is_ragged: bool = False) -> None:
    """Find the header among the rows, and put the rest into the table.

    `is_ragged` allows rows of any length, as on a sheet. In a text file, a long row is a misplaced delimiter.
    """
    trimmed = ((number, [_cell(cell) for cell in cells]) for number, cells in rows)
    grid = table.within_limits(row for row in trimmed if _filled(row[1]))
    if not grid:
        return
    at = None if hints.header is False else _header_at(grid, hints, is_ragged)
    header, body = ([], grid) if at is None else (grid[at][1], grid[at + 1 :])
    table.has_header = at is not None
    usual = len(header) or Counter(len(cells) for _, cells in body).most_common(1)[0][0]
    width = max(len(cells) for _, cells in grid) if is_ragged else usual
    names = _names(header, width)
    for number, cells in body:
        if _filled(cells[width:]):
            raise table.error(
                f"has {len(cells)} cells, and the table has {width} columns. Put a text that holds the delimiter "
                'in double quotes, and double any quote within it. If the table is split wrongly, set "delimiter".',
                number,
            )
        if cells != header:  # which files that were joined repeat
            table.numbers.append(number)
            table.rows.append({name: cell for name, cell in zip(names, cells, strict=False) if cell is not None})
    used = {name for row in table.rows for name in row}
    table.columns = [name for at, name in enumerate(names) if name in used or _filled(header[at : at + 1])]
    # Alone in its row, a usual name such as "message" may be the first word of a list.
    known = hints.known_in(header)
    table.is_header_sure = bool(known if len(_filled(header)) > 1 else known & hints.sure())
    if any(len(_filled(cells)) >= len(_filled(header)) for _, cells in grid[: at or 0]):
        table.warn("is the header, so the rows above it were left out. Move it if they are data.", grid[at or 0][0])
    elif hints.header is None and at is not None and not table.is_header_sure and not _heads_values(grid, at):
        table.warn('was taken for the header. If it is data, set "header": false.', grid[at][0])
    elif hints.header is None and at is None and _stands_out(grid):
        table.warn('was taken for data. If it is the header, set "header": true.', grid[0][0])


def _cell(value: Any) -> Any:
    if isinstance(value, str):
        return value.strip(" \t\xa0") if value.strip() else None
    return value


def _filled(cells: Sequence[Any]) -> list[Any]:
    return [cell for cell in cells if cell is not None]


def _names(header: Sequence[Any], width: int) -> list[str]:
    names: dict[str, str] = {}
    for at in range(width):
        name = " ".join(str(header[at]).split()) if _filled(header[at : at + 1]) else f"column {at + 1}"
        while plain_name(name) in names:
            name = f"{name} {at + 1}"
        names[plain_name(name)] = name
    return list(names.values())


def _header_at(grid: Grid, hints: Hints, is_sheet: bool) -> int | None:
    width = Counter(len(_filled(cells)) for _, cells in grid[-_COMPARED:]).most_common(1)[0][0]
    top = [_filled(cells) for _, cells in grid[:TOP]]
    # A title fills one cell, where a row of the table fills several.
    first = next((at for at, cells in enumerate(top) if len(cells) >= min(width, 2)), 0)
    sure = hints.sure()
    for at in sorted(range(first, len(top)), key=lambda at: -len(hints.known_in(top[at]))):
        known = hints.known_in(top[at]) - (set() if len(top[at]) > 1 else {*LIKE_LABEL, "label", "id"} - sure)
        is_likely = (known and at == first) or (known & sure and at <= first + 3)
        if len(known) > 1 or (is_likely and not _recurs(grid, at)):
            return at
    is_header = _differs(grid, first) if width > 1 else is_sheet and grid[1:] and _stands_out(grid)
    return first if hints.header or is_header else None


def _columns_below(grid: Grid, at: int) -> Iterable[tuple[str, list[str]]]:
    """Each cell of a row, with those under it."""
    cells = grid[at][1]
    below = [row for _, row in grid[at + 1 : at + _COMPARED] if row != cells]
    for column, cell in enumerate(cells):
        if cell is not None:
            yield str(cell), [str(each) for row in below for each in _filled(row[column : column + 1])]


def _recurs(grid: Grid, at: int) -> bool:
    """A label that happens to be a usual name for a column, such as "review", comes again below."""
    return any(cell in below for cell, below in _columns_below(grid, at))


def _holds_names(grid: Grid, at: int) -> bool:
    cells = map(str, _filled(grid[at][1]))
    is_short = all(len(each) <= 40 and len(each.split()) <= 3 and each[-1] not in ".!?," for each in cells)
    return is_short and not any(_NUMBER.fullmatch(str(each)) for each in grid[at][1]) and not _recurs(grid, at)


def _heads_values(grid: Grid, at: int) -> bool:
    """Whether one of several columns under the row holds numbers or a few labels."""
    columns = [below for _, below in _columns_below(grid, at) if below]
    return len(columns) > 1 and any(
        all(map(_NUMBER.fullmatch, below)) or len(set(below)) <= len(below) / 2 for below in columns
    )


def _differs(grid: Grid, at: int) -> bool:
    """Whether the row holds names, and some column below holds numbers, a few labels or long texts instead."""
    lengths = ((cell, [len(each.split()) for each in below]) for cell, below in _columns_below(grid, at) if below)
    heads_texts = any(mean(words) > 2 * len(cell.split()) + 1 for cell, words in lengths)
    return _holds_names(grid, at) and (heads_texts or _heads_values(grid, at))


def _stands_out(grid: Grid) -> bool:
    """Whether the first row could be a header: several names, or a lone word above texts of several."""
    first, *others = (len(str(_filled(cells)[0]).split()) for _, cells in grid[:_COMPARED])
    return _holds_names(grid, 0) and (len(_filled(grid[0][1])) > 1 or (first == 1 and min(others, default=1) > 1))
