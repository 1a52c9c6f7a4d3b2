"""CSV, TSV and plain text."""

import csv
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from operator import itemgetter
from pathlib import PurePath

from clevercsv import Detector

from pplm.ingest.formats.decoding import decode
from pplm.ingest.formats.headers import TOP, Hints, fill
from pplm.ingest.formats.records import fill_from_items
from pplm.ingest.labelling_tools import fasttext_row, is_fasttext
from pplm.ingest.table import Table
from pplm.spec import limits
from pplm.text.formulas import unguard

_NO_DELIMITER = "\0"  # which `decode` lets into no text
_SAMPLE_LINES, _SAMPLE_CHARACTERS = 100, 20_000
_BY_NAME = {"tab": "\t", "none": _NO_DELIMITER}
_MARKS = ",;\t|"
_RULE = re.compile(r"\|?(?: *+:?-++:? *+\|)++(?: *+:?-++:? *+)?")  # under the header of a table in Markdown
_DIGITS = re.compile(r"[-+]?[\d.]+%?")


def read_delimited(table: Table, content: bytes, hints: Hints) -> None:
    # Only \n ends a line: real texts hold U+0085 and U+2028, at which str.splitlines would cut them.
    text, extension = decode(table, content, hints.encoding), PurePath(table.filename).suffix.lower()
    if text.count("\n") > 10 * limits.FILE_ROWS:
        raise table.too_many_rows()
    lines, is_table = text.split("\n"), extension in (".csv", ".tsv")
    if not (is_table or hints.delimiter or hints.header) and is_fasttext(lines):
        fill_from_items(table, ((at, fasttext_row(line)) for at, line in enumerate(lines, 1) if line.strip()))
        return
    if stated := re.fullmatch(r"sep=([,;\t|])", lines[0]):
        lines[0] = ""
    told = _BY_NAME.get(hints.delimiter or "", hints.delimiter) or (stated[1] if stated else None)
    delimiter = told or _delimiter(table, extension, lines, hints)
    if delimiter == "|":
        lines[:TOP] = ["" if _RULE.fullmatch(line.strip()) else line for line in lines[:TOP]]
    if delimiter is None or (told == _NO_DELIMITER and not is_table):
        fill(table, ((number, [line]) for number, line in enumerate(lines, 1)), hints)
    else:
        fill(table, ((at, list(map(unguard, cells))) for at, cells in _records(table, lines, delimiter)), hints)
    table.delimiter = {"\t": "tab", _NO_DELIMITER: "none"}.get(delimiter or _NO_DELIMITER, delimiter)


def _delimiter(table: Table, extension: str, lines: Sequence[str], hints: Hints) -> str | None:
    """The file's delimiter, or None for plain text, in which a quote is a character like any other."""
    sample = [line[:_SAMPLE_CHARACTERS] for line in islice(filter(str.strip, lines), _SAMPLE_LINES)]
    if 2 * sum("\t" in line.strip() for line in sample) > len(sample):
        return "\t"
    # Below a header of one name, plain text is prose, whatever names a line of it holds.
    lone = next((at for at, line in enumerate(sample[:TOP]) if hints.known_in([line.strip('"')])), None)
    if mark := _header_delimiter(sample[: TOP if extension == ".csv" or lone is None else lone], hints):
        return mark
    if extension == ".tsv":
        return "\t"
    if extension != ".csv":
        return _NO_DELIMITER if lone in (0, 1) else None
    if lone is not None:
        return _NO_DELIMITER

    # The detector's search for URLs takes time by the square of a word's length.
    text = re.sub(r"""([^\s,;|"']{40})[^\s,;|"']+""", r"\1", "\n".join(sample)[:_SAMPLE_CHARACTERS])
    dialect = Detector().detect(text, delimiters=_MARKS)
    mark = (dialect and dialect.delimiter) or ","
    rows = [cells for _, cells in _records(Table(table.filename), sample, mark)]
    if 2 * sum(len(cells) == 1 for cells in rows) >= len(rows):
        return _NO_DELIMITER
    if (is_prose := _is_prose(sample, rows, mark)) and len(set(map(len, rows))) == 1:
        table.warn('each whole line was taken for one cell. To split the lines, set "delimiter" to "," or ";".')
    return _NO_DELIMITER if is_prose else mark


def _header_delimiter(lines: Sequence[str], hints: Hints) -> str | None:
    """The mark that splits one of these lines into the most familiar names of columns, if any does."""
    splits = [(mark, line.replace('"', "").split(mark)) for line in lines for mark in _MARKS if mark in line]
    names = [(len(hints.known_in(cells)), mark) for mark, cells in splits if max(map(len, cells)) <= 100]
    count, mark = max(names, key=itemgetter(0), default=(0, None))
    return mark if count else None


def _is_prose(sample: Sequence[str], rows: Sequence[Sequence[str]], mark: str) -> bool:
    """Whether the marks are punctuation: a space follows nearly all, and they set off no names, labels or numbers."""
    marked = [line for each in sample if mark in (line := re.sub(r'"[^"]*+"', '""', each))]
    is_even, escaped = len(set(map(len, rows))) == 1, re.escape(mark)
    within_numbers = "" if is_even else rf"(?!(?<=\d{escaped})\d)"
    tight = sum(bool(re.search(rf'{escaped}{within_numbers}(?!\s[^"]|$)', line)) for line in marked)
    if mark == "|" or 4 * tight > len(marked):
        return False
    columns = [[cell.strip() for cell in column] for column in zip(*rows, strict=False)]
    return not is_even or not (
        all(len(cell.split()) == 1 for cell in rows[0])
        or all(len(cell.split()) == 1 and cell[-1].isalnum() for cell in columns[-1])
        or any(2 * len(set(column)) <= len(column) or all(map(_DIGITS.fullmatch, column)) for column in columns)
    )


def _records(table: Table, lines: Sequence[str], delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """A record that is not valid CSV is its one line with the quotes kept, so a stray one swallows no other line."""
    at = wasted = 0
    strays = []
    while at < len(lines):
        cells, used = lines[at].split(delimiter, 100 * limits.FILE_COLUMNS), 1
        if '"' in lines[at]:
            rest = (f"{lines[each]}\n" for each in range(at, len(lines)))
            reader = csv.reader(rest, delimiter=delimiter, strict=True, skipinitialspace=True)
            try:
                read = next(reader)
                # Two stray quotes can pair up across lines. Tabs between them give that away.
                if delimiter == "\t" and any("\t" in cell and "\n" in cell for cell in read):
                    raise csv.Error
                cells, used = read, reader.line_num
            except csv.Error:
                strays.append(at + 1)
                if (wasted := wasted + reader.line_num - 1) > 10 * len(lines):
                    cause = "opens a quote that is never closed. Close it, or double it."
                    raise table.error(cause, strays[0]) from None
        yield at + 1, cells
        at += used
    if strays:
        others = f", as were those of {len(strays) - 1:,} more lines" if strays[1:] else ""
        table.warn(f"has a stray quote, which was kept as text{others}.", strays[0])
