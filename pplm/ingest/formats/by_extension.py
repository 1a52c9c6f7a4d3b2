"""Reads a file by its extension."""

import re
from pathlib import PurePath

from pplm.errors import InvalidInput
from pplm.ingest.formats.delimited import read_delimited
from pplm.ingest.formats.headers import Hints
from pplm.ingest.formats.rasa import read_rasa
from pplm.ingest.formats.records import read_json_rows, read_parquet
from pplm.ingest.formats.workbooks import read_workbook
from pplm.ingest.labelling_tools import unpack_export
from pplm.ingest.table import SHORT_NAME, Table, extent
from pplm.spec import limits
from pplm.spec.parsing import check_plain

_READERS = {
    ".csv": read_delimited,
    ".tsv": read_delimited,
    ".txt": read_delimited,
    **dict.fromkeys((".train", ".valid", ".test"), read_delimited),  # as fastText's files are named
    ".xlsx": read_workbook,
    ".json": read_json_rows,
    ".jsonl": read_json_rows,
    ".ndjson": read_json_rows,
    ".parquet": read_parquet,
    ".yml": read_rasa,
    ".yaml": read_rasa,
}
EXTENSIONS = _READERS.keys()


def read_table(filename: str, content: bytes, sheet: str | None = None, hints: Hints | None = None) -> Table:
    table = Table(filename, sheet=sheet)
    if not (read := _READERS.get(PurePath(filename).suffix.lower())):
        raise table.error(f"is of no kind that can be read. Save it as one of {', '.join(_READERS)}.")
    if sheet is not None and read is not read_workbook:
        raise table.error('is no workbook, so it has no sheets. Remove "sheet".')
    if hints and hints.delimiter and read is not read_delimited:
        raise table.error('is not CSV, TSV or plain text, so it has no delimiter. Remove "delimiter".')
    if hints and hints.encoding and read in (read_workbook, read_parquet):
        raise table.error('states its own encoding. Remove "encoding".')
    read(table, content, hints or Hints())
    if not table.rows:
        raise table.error("has no rows of data. Add some.")
    if len(table.rows) > limits.FILE_ROWS:
        raise table.too_many_rows()
    # Each row repeats the names, in a job's metadata as here. That may be too much even to check.
    repeated = sum(max(0, len(name) - SHORT_NAME) for name in table.columns) * len(table.rows)
    if repeated > limits.BODY_BYTES or extent(table.rows)[0] > limits.VALUES:
        raise table.too_much()
    try:
        check_plain([*table.rows, table.columns], 2 * limits.VALUES)
    except InvalidInput as error:
        row = re.match(r"\[(\d+)]", error.errors[0].field)
        raise table.error(error.errors[0].message, [*table.numbers, None][int(row[1])] if row else None) from None
    unpack_export(table)
    return table
