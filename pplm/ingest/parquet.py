"""A program that turns Parquet into JSON. A damaged file can make pyarrow abort, which must not end the API."""

import io
import json
import sys
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from pplm.errors import InvalidInput
from pplm.ingest.table import Table, json_value
from pplm.spec import limits


def main() -> None:
    """Read Parquet from standard input, and write its numbered `rows`, or a `refusal`, to standard output."""
    table = Table("")
    try:
        answer: dict[str, Any] = {"rows": table.within_limits(enumerate(_rows(table, sys.stdin.buffer.read()), 1))}
    except InvalidInput as error:
        answer = {"refusal": error.errors[0].message}
    print(json.dumps(answer))


def _rows(table: Table, content: bytes) -> Iterator[Any]:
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


if __name__ == "__main__":
    main()
