"""Excel workbooks."""

import io
from collections.abc import Iterator
from contextlib import closing
from itertools import islice
from typing import Any

from openpyxl import load_workbook
from openpyxl.cell.read_only import EMPTY_CELL
from openpyxl.utils.escape import unescape

from pplm.errors import PplmError, quoted, suggest
from pplm.ingest.formats.headers import TOP, Hints, fill
from pplm.ingest.formats.zipped_xml import SHEET_ROWS, refuse_costly
from pplm.ingest.table import Table, json_value
from pplm.spec import limits


def read_workbook(table: Table, content: bytes, hints: Hints) -> None:
    table.unit = "row"
    try:
        refuse_costly(table, content)
        with closing(load_workbook(io.BytesIO(content), read_only=True, data_only=True)) as book:
            _read(table, book, content, hints)
    except PplmError:
        raise
    except MemoryError:
        raise table.error("takes more memory to read than there is. Split it, or save it as CSV.") from None
    except Exception as error:  # openpyxl lets through whatever its parsers raise
        raise table.error(
            f"cannot be read as a workbook ({str(error)[:200]}). Save it again as .xlsx, with no password."
        ) from None


def _read(table: Table, book: Any, content: bytes, hints: Hints) -> None:
    sheets = {sheet.title: sheet for sheet in book.worksheets}
    table.sheets = list(sheets)
    if table.sheet is None:
        table.sheet = _likeliest(table, sheets, hints)
    name = next((name for name in sheets if name.casefold() == table.sheet.casefold()), None)
    if name is None:
        raise table.error(f"has no sheet {quoted(table.sheet)}. {suggest(table.sheet, sheets)}")
    table.sheet, blanks = name, set[tuple[int, int]]()
    fill(table, _rows(table, sheets[name], blanks), hints, is_ragged=True)
    if blanks:
        _refuse_uncalculated(table, content, blanks)


def _likeliest(table: Table, sheets: dict[str, Any], hints: Hints) -> str:
    """The sheet to read. Notes and empty templates often come first, so it is the first with a header and rows."""
    visible = (name for name, sheet in sheets.items() if sheet.sheet_state == "visible")
    tops = {name: top for name in visible if (top := _top(table, sheets[name]))}
    headers = {name: [bool(hints.known_in(cells)) for _, cells in top] for name, top in tops.items()}
    headed = [name for name in tops if any(headers[name][:-1])]
    likely = headed or [name for name in tops if tops[name][1:]]
    chosen = [*likely, *tops, *sheets][0]
    if others := ", ".join(map(quoted, likely[1:])):
        table.warn(f'the sheet {quoted(chosen)} was read. For another ({others}), set "sheet".')
    return chosen


def _top(table: Table, sheet: Any) -> list[tuple[int, list[Any]]]:
    """A sheet's first rows, with only as much of each text as could be a column's name."""
    rows = islice(_rows(table, sheet), TOP)
    return [(number, [str(cell)[:201] for cell in cells if cell is not None]) for number, cells in rows]


def _rows(table: Table, sheet: Any, blanks: set[tuple[int, int]] | None = None) -> Iterator[tuple[int, list[Any]]]:
    """A sheet's rows that have a value. `blanks` gathers the cells that the file lists without one."""
    sheet.reset_dimensions()  # which some programs state wrongly
    seen = 0
    for number, cells in enumerate(sheet.iter_rows(), 1):
        if number > SHEET_ROWS:
            raise table.too_many_rows()
        if not cells:  # one row far down the sheet stands for a million of these
            continue
        if (seen := seen + len(cells)) > 2 * limits.VALUES:
            raise table.too_much()
        listed = {at: cell for at, cell in enumerate(cells) if cell is not EMPTY_CELL}
        if blanks is not None:
            blanks.update((number, at) for at, cell in listed.items() if cell.value is None and cell.data_type == "n")
        if not (filled := {at: cell.value for at, cell in listed.items() if cell.value is not None}):
            continue
        # Cells share their texts, so a row may hold far more than the file does.
        if sum(len(value) for value in filled.values() if isinstance(value, str)) > limits.BODY_BYTES:
            raise table.too_much()
        yield number, [_value(filled.get(at)) for at in range(max(filled) + 1)]


def _value(value: Any) -> Any:
    return unescape(value).replace("\r\n", "\n") if isinstance(value, str) else json_value(value)


def _refuse_uncalculated(table: Table, content: bytes, blanks: set[tuple[int, int]]) -> None:
    """A program that writes formulas does not work them out, and they would pass for empty cells."""
    with closing(load_workbook(io.BytesIO(content), read_only=True)) as book:
        for number, values in _rows(table, book[str(table.sheet)]):
            for at, value in enumerate(values):
                if value is not None and (number, at) in blanks:
                    raise table.error(
                        f"has the formula {quoted(str(value))} with no result. Open and save the workbook in a "
                        "spreadsheet program, or store the cell as text.",
                        number,
                    )
