"""A program that turns Parquet into JSON. A damaged file can make pyarrow abort, which must not end the API."""

import io
import json
import resource
import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from pplm.errors import InvalidInput
from pplm.ingest.table import SHORT_NAME, Table, json_value
from pplm.spec import limits

_MEMORY = 512 * 2**20  # Some encodings unpack to far more than the file's own figures say.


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
    parts = [
        about.row_group(group).column(at) for group in range(about.num_row_groups) for at in range(about.num_columns)
    ]
    if sum(part.total_uncompressed_size for part in parts) > limits.UNPACKED_BYTES:
        raise table.too_packed()
    if sum(part.num_values for part in parts) > limits.VALUES:
        raise table.too_much()
    # Left as dictionaries, so that a long text which is repeated can be measured before it is copied.
    repeated = [part.path_in_schema for part in parts if part.has_dictionary_page]
    file = pq.ParquetFile(io.BytesIO(content), read_dictionary=repeated)
    if len(file.schema_arrow) > limits.FILE_COLUMNS:
        raise table.error(f"has more than {limits.FILE_COLUMNS} columns. Remove some.")
    classes, size, names = _class_names(about), 0, 0
    for batch in file.iter_batches(1024, use_threads=False):
        whole = batch.to_struct_array()
        size, names = size + _characters(whole), names + _name_characters(whole)
        if size > limits.UNPACKED_BYTES:
            raise table.too_packed()
        if size > limits.BODY_BYTES or names > limits.BODY_BYTES:
            raise table.too_much()
        rows = list(map(json_value, batch.to_pylist()))
        for column, labels in classes.items():
            for row in rows:
                if type(number := row.get(column)) is int:  # -1 stands for no label
                    row[column] = labels[number] if 0 <= number < len(labels) else None if number == -1 else number
                    size += len(str(row[column]))
        if size > limits.BODY_BYTES:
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


def _characters(array: pa.Array) -> int:
    """The length of all the texts in an array, found without copying them."""
    if isinstance(array, pa.DictionaryArray):
        return int(pc.sum(_lengths(array.dictionary).take(array.indices)).as_py() or 0)
    if pa.types.is_nested(array.type) or isinstance(array, pa.ExtensionArray):
        return sum(map(_characters, _within(array)))
    return int(pc.sum(_lengths(array)).as_py() or 0)


def _lengths(array: pa.Array) -> pa.Array:
    if array.type in (pa.string(), pa.large_string()):
        return pc.utf8_length(array)
    if array.type in (pa.string_view(), pa.binary_view()):
        return pc.binary_length(array.cast(pa.large_binary()))
    is_bytes = array.type in (pa.binary(), pa.large_binary()) or pa.types.is_fixed_size_binary(array.type)
    return pc.binary_length(array) if is_bytes else pa.nulls(len(array), pa.int64())


def _name_characters(array: pa.Array) -> int:
    """The length of the long names of fields, each as often as it is written."""
    names = [field.name for field in array.type] if isinstance(array, pa.StructArray) else []
    own = sum(max(0, len(name) - SHORT_NAME) for name in names) * len(array)
    return own + sum(map(_name_characters, _within(array)))


def _within(array: pa.Array) -> list[pa.Array]:
    if isinstance(array, pa.ExtensionArray):
        return [array.storage]
    if isinstance(array, pa.StructArray):
        return list(array.flatten())
    return [array.values] if pa.types.is_nested(array.type) else []


if __name__ == "__main__":
    main()
