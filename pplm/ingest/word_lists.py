"""Word lists: a column of a table, or a word or phrase on each line, as the published script's are."""

from typing import Any

from pplm.errors import invalid, quoted
from pplm.ingest.columns import Columns, as_text
from pplm.ingest.formats.decoding import decode
from pplm.ingest.formats.headers import WORD, plain_name
from pplm.ingest.table import Table
from pplm.spec import limits
from pplm.spec.files import FileOptions

_MOST_BYTES = 4 * limits.WORDS * limits.WORD_CHARACTERS
_COLUMN = "column 1"
_WIDE_GAP = " " * 8


def is_plain_list(filename: str, content: bytes, options: FileOptions) -> bool:
    """Whether a file of words has one on each line, and nothing else."""
    return filename.lower().endswith(".txt") and b"\t" not in content and not (options.header or options.delimiter)


def read_words(filename: str, content: bytes, encoding: str | None = None) -> tuple[list[str], list[str]]:
    """The words, and a warning for whatever may be wrong."""
    table = read_list(filename, content, encoding)
    return words_from(Columns(table, "columns"), False, is_list=True), table.warnings


def read_list(filename: str, content: bytes, encoding: str | None = None) -> Table:
    if len(content) > _MOST_BYTES:
        raise invalid(filename, f"is too large for a bag of at most {limits.WORDS:,} words. Shorten it.")
    table = Table(filename, columns=[_COLUMN], delimiter="none", has_header=False)
    for number, line in enumerate(decode(table, content, encoding).splitlines(), 1):
        # Two of the published lists have a terminal's scroll position far to the right of a word.
        word, _, aside = line.strip().partition(_WIDE_GAP)
        if aside:
            table.warn("has something far to the right of its word, which was left out.", number)
        if word:
            table.rows.append({_COLUMN: word})
            table.numbers.append(number)
    return table


def _check_list(table: Table) -> None:
    for number, row in zip(table.numbers, table.rows, strict=True):
        if len(word := row[_COLUMN]) > limits.WORD_CHARACTERS or "\t" in word or word.count(",") + word.count(";") > 1:
            most = limits.WORD_CHARACTERS
            raise table.error(
                f"is not one word or phrase of at most {most} characters. Put each on its own line.", number
            )
    if not 0 < len(table.rows) <= limits.WORDS:
        raise table.error(f"has {len(table.rows):,} words. Give 1 to {limits.WORDS:,}, one on each line.")


def words_from(columns: Columns, header_is_told: bool, is_list: bool) -> list[Any]:
    """A column's words. The table keeps only their rows, since a sheet's lists differ in length."""
    if is_list:
        _check_list(columns.table)
    columns.recall("text")
    table, column = columns.table, columns.by_name("text", WORD) or columns.text()
    table.keep(lambda row: column in row)
    if not table.rows:
        raise table.error(f"has no words under {quoted(column)}. Choose another column.")
    cells = (as_text(row[column]) for row in table.rows)
    words = [cell.replace("\xa0", " ") if isinstance(cell, str) else cell for cell in cells]  # as a model writes it
    if table.has_header is False and not header_is_told and not any('"header"' in each for each in table.warnings):
        _warn_of_heading(table, *map(str, words[:2]))
    return words


def _warn_of_heading(table: Table, first: str, second: str = "") -> None:
    is_capitalised = first[:1].isupper() and second[:1].islower()
    if is_capitalised or first.endswith(":") or first.startswith("#") or plain_name(first) in WORD:
        table.warn('was taken for a word. If it is a heading, set "header": true.', table.numbers[0])
