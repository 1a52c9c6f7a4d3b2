"""Measures a workbook's XML before it is parsed, which takes a hundred times as long as counting its tags."""

import io
import re
from collections.abc import Iterator
from zipfile import ZipFile, ZipInfo

from pplm.ingest.table import Table
from pplm.spec import limits

SHEET_ROWS = 2**20  # as in Excel
_PIECE = 2**20
_ROW = re.compile(rb"<(?:\w{1,20}:)?row[\s/>]")
_SHEET = re.compile(rb"<(?:\w{1,20}:)?sheet\s")
_FREE_TAGS = 100_000


def refuse_costly(table: Table, content: bytes) -> None:
    archive = ZipFile(io.BytesIO(content))
    parts = archive.infolist()
    if sum(part.file_size for part in parts) > limits.UNPACKED_BYTES:
        raise table.too_packed()
    # A real cell states its place, so that no real sheet packs as tightly as this.
    most = _FREE_TAGS + limits.TAGS_PER_BYTE * len(content)
    tags = sheets = 0
    for part in parts:
        in_row = 0  # tags since a row began, all of which the parser holds at once
        for piece in _pieces(archive, part):
            tags, sheets = tags + piece.count(b"<"), sheets + len(_SHEET.findall(piece))
            counts = [each.count(b"<") for each in _ROW.split(piece)]
            counts[0] += in_row
            in_row = counts[-1] if in_row or counts[1:] else 0
            if (counts[1:] or in_row) and max(counts) > _FREE_TAGS:
                raise table.error(f"has a row of far more than {limits.FILE_COLUMNS} columns. Remove the empty ones.")
            if tags > most:
                raise table.error(
                    f"unpacks to more than {limits.TAGS_PER_BYTE} XML tags for each of its bytes. Save it again in a "
                    "spreadsheet program, or as CSV."
                )
            if b"<!ENTITY" in piece or sheets > len(parts):
                raise ValueError("it repeats its own parts")


def _pieces(archive: ZipFile, part: ZipInfo) -> Iterator[bytes]:
    """A part's bytes, without the zeros of UTF-16."""
    with archive.open(part) as file:
        while piece := file.read(_PIECE):
            yield piece.replace(b"\0", b"")
