"""JSON, JSONL and Parquet, whose rows name their own fields."""

import io
from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from pplm.datasets.files.headers import Hints, fill
from pplm.datasets.files.table import Table, decode, json_value
from pplm.errors import PplmError
from pplm.spec import limits
from pplm.spec.parsing import read_json


def read_json_rows(table: Table, content: bytes, hints: Hints) -> None:
    """One document or one on each line, whichever the extension says."""
    text = decode(content, table.filename)
    first, _, rest = text.strip().partition("\n")
    is_lines = table.filename.lower().endswith("l") and not first.startswith("[")
    if not first or (is_lines and first != "{") or (rest and first.rstrip().endswith(("}", '"')) and first[0] != "["):
        if text.count("\n") > 10 * limits.FILE_ROWS or text.count("[") + text.count("{") > limits.VALUES:
            raise table.too_much()
        lines = enumerate(text.split("\n"), 1)
        return _fill(table, ((at, _parsed(table, line, at)) for at, line in lines if line.strip()))
    items = _items(table, _parsed(table, text, None))
    table.unit = "item"
    if items and all(isinstance(item, list) for item in items):
        return fill(table, enumerate(items, 1), hints, is_ragged=True)
    return _fill(table, enumerate(items, 1))


def _parsed(table: Table, text: str, line: int | None) -> Any:
    try:
        return json_value(read_json(text.encode(), line or 1))
    except PplmError as error:
        raise table.error(str(error), line if error.errors else None) from None
    except RecursionError:
        raise table.error(f"is nested more than {limits.NESTING} levels deep. Flatten it.", line) from None


def _items(table: Table, document: Any) -> list[Any]:
    if isinstance(document, list):
        return document
    fields = document if isinstance(document, dict) else {}
    lists = [value for value in fields.values() if isinstance(value, list)]
    if fields.keys() & {"text", "prompt", "messages"} and (not lists or "messages" in fields):
        if all(isinstance(value, dict) for value in fields.values()):  # as pandas writes a table
            fields = {name: list(column.values()) for name, column in fields.items()}
            lists = list(fields.values())
        else:
            return [fields]
    if len(lists) == 1:
        return lists[0]
    if lists and len(lists) == len(fields) and len(set(map(len, lists))) == 1:
        return [dict(zip(fields, row, strict=True)) for row in zip(*lists, strict=True)]
    raise table.error('holds no single list of rows. Write [{"text": …}, …], or a list of strings.')


def read_parquet(table: Table, content: bytes, _: Hints) -> None:
    table.unit = "row"
    try:
        _fill(table, enumerate(_parquet_rows(table, content), 1))
    except PplmError:
        raise
    except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
        raise table.error(f"cannot be read as Parquet ({str(error)[:200]}). Save it again.") from None


def _parquet_rows(table: Table, content: bytes) -> Iterator[Any]:
    about = pq.read_metadata(io.BytesIO(content))
    if about.num_rows > limits.FILE_ROWS:
        raise table.too_many_rows()
    parts = [
        about.row_group(group).column(at) for group in range(about.num_row_groups) for at in range(about.num_columns)
    ]
    if sum(part.total_uncompressed_size for part in parts) > limits.UNPACKED_BYTES:
        raise table.too_packed()
    if sum(part.num_values for part in parts) > limits.VALUES:
        raise table.too_much()
    # Left as dictionaries, so that a long text which is repeated can be measured before it is copied.
    repeated = [part.path_in_schema for part in parts if part.has_dictionary_page]
    size = 0
    for batch in pq.ParquetFile(io.BytesIO(content), read_dictionary=repeated).iter_batches(1024, use_threads=False):
        if (size := size + sum(map(_size, batch.columns))) > limits.UNPACKED_BYTES:
            raise table.too_packed()
        yield from map(json_value, batch.to_pylist())


def _size(array: pa.Array) -> int:
    if isinstance(array, pa.DictionaryArray):
        return int(pc.sum(pc.binary_length(array.dictionary).take(array.indices)).as_py() or 0)
    if isinstance(array, pa.StructArray):
        return sum(map(_size, array.flatten()))
    return _size(array.values) if pa.types.is_nested(array.type) else int(array.nbytes)


def _fill(table: Table, items: Iterable[tuple[int, Any]]) -> None:
    def rows() -> Iterator[tuple[int, dict[str, Any]]]:
        for number, item in items:
            if isinstance(item, list):
                raise table.error('is a list. Write an object, such as {"text": …}, or a string.', number)
            row = item if isinstance(item, dict) else {"text": item}
            if cells := {name: value for name, value in row.items() if value is not None}:
                yield number, cells

    for number, row in table.within_limits(rows()):
        table.numbers.append(number)
        table.rows.append(row)
    table.columns = list({name: None for row in table.rows for name in row})
    if len(table.columns) > limits.FILE_COLUMNS:
        raise table.error(f"has more than {limits.FILE_COLUMNS} columns. Remove some.")
