"""A program that turns Parquet into JSON. A damaged file can make pyarrow abort, which must not end the API."""

import io
import json
import resource
import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import pyarrow.parquet as pq

from pplm.errors import InvalidInput
from pplm.ingest.table import Table, extent, json_value
from pplm.spec import limits

_MEMORY = 512 * 2**20  # A repeated text unpacks to far more than the file's own figures say.
_BATCH_ROWS = 128


def main() -> None:
    """Read Parquet from standard input. Write a line for each batch of rows, and last a refusal or null."""
    table, refusal = Table(""), None
    with suppress(ValueError):  # a lower cap is in force
        resource.setrlimit(resource.RLIMIT_DATA, (_MEMORY, _MEMORY))
    try:
        for rows in _batches(table, sys.stdin.buffer.read()):
            sys.stdout.buffer.write(json.dumps(rows, ensure_ascii=False).encode() + b"\n")
    except (InvalidInput, MemoryError) as error:
        refusal = (error if isinstance(error, InvalidInput) else table.too_packed()).errors[0].message
    sys.stdout.buffer.write(json.dumps(refusal).encode())


def _batches(table: Table, content: bytes) -> Iterator[list[Any]]:
    about = pq.read_metadata(io.BytesIO(content))
    if about.num_rows > limits.FILE_ROWS:
        raise table.too_many_rows()
    groups = map(about.row_group, range(about.num_row_groups))
    parts = [group.column(at) for group in groups for at in range(about.num_columns)]
    if sum(part.total_uncompressed_size for part in parts) > limits.UNPACKED_BYTES:
        raise table.too_packed()
    if sum(part.num_values for part in parts) > limits.VALUES:
        raise table.too_much()
    classes, characters = _class_names(about), 0
    for batch in pq.ParquetFile(io.BytesIO(content)).iter_batches(_BATCH_ROWS, use_threads=False):
        rows = list(map(json_value, batch.to_pylist()))
        for column, labels in classes.items():
            for row in rows:
                if type(number := row.get(column)) is int:  # -1 stands for no label
                    row[column] = labels[number] if 0 <= number < len(labels) else None if number == -1 else number
        if (characters := characters + extent(rows)[1]) > limits.BODY_BYTES:
            raise table.too_much()
        yield rows


def _class_names(about: pq.FileMetaData) -> dict[str, list[Any]]:
    """The labels that the numbers of a column stand for, as the `datasets` library records them."""
    try:
        features = json.loads(about.metadata[b"huggingface"])["info"]["features"]
        labelled = {name: each for name, each in features.items() if isinstance(each, dict) and "names" in each}
        return {name: list(map(str, each["names"])) for name, each in labelled.items() if name in about.schema.names}
    except (TypeError, KeyError, ValueError, AttributeError):
        return {}


if __name__ == "__main__":
    main()
