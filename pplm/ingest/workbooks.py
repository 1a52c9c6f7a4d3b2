"""Excel workbooks."""

import io
from collections.abc import Iterator
from contextlib import closing
from itertools import islice
from typing import Any
from zipfile import ZipFile

from openpyxl import load_workbook
from openpyxl.cell.read_only import EMPTY_CELL
from openpyxl.utils.escape import unescape

from pplm.errors import PplmError, quoted, suggest
from pplm.ingest.headers import TOP, Hints, fill
from pplm.ingest.table import Table, json_value
from pplm.spec import limits


def read_workbook(table: Table, content: bytes, hints: Hints) -> None:
    table.unit = "row"
    try:
        if sum(part.file_size for part in ZipFile(io.BytesIO(content)).infolist()) > limits.UNPACKED_BYTES:
            raise table.too_packed()
        with closing(load_workbook(io.BytesIO(content), read_only=True, data_only=True)) as book:
            _read(table, book, content, hints)
    except PplmError:
        raise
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
    """The sheet to read: the first with a known header, since notes often come before it, or else with cells."""
    visible = (name for name, sheet in sheets.items() if sheet.sheet_state == "visible")
    tops = {name: top for name in visible if (top := list(islice(_rows(table, sheets[name]), TOP)))}
    headed = [name for name, top in tops.items() if any(hints.known_in(cells) for _, cells in top)]
    chosen = [*headed, *tops, *sheets][0]
    if others := ", ".join(quoted(name) for name in tops if name != chosen):
        table.warn(f'the sheet {quoted(chosen)} was read. For another ({others}), set "sheet".')
    return chosen


def _rows(table: Table, sheet: Any, blanks: set[tuple[int, int]] | None = None) -> Iterator[tuple[int, list[Any]]]:
    """A sheet's rows that have a value. `blanks` gathers the cells that the file lists without one."""
    sheet.reset_dimensions()  # which some programs state wrongly
    seen = 0
    for number, cells in enumerate(sheet.iter_rows(), 1):
        if (seen := seen + len(cells) + 1) > 2 * limits.VALUES:
            raise table.too_much()
        values = [
            unescape(cell.value).replace("\r\n", "\n") if isinstance(cell.value, str) else json_value(cell.value)
            for cell in cells
        ]
        if blanks is not None:
            blanks.update(
                (number, at)
                for at, cell in enumerate(cells)
                if cell is not EMPTY_CELL and cell.value is None and cell.data_type == "n"
            )
        while values and values[-1] is None:
            values.pop()
        if values:
            yield number, values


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
