"""Streams pages of samples, or of a dataset's rows, as JSONL, CSV or Parquet, holding a few megabytes at a time."""

import csv
import io
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import BaseModel

from pplm.spec.datasets.dataset import Dataset, DatasetRow
from pplm.text.formulas import guard

Pages = Iterable[Sequence[BaseModel]]  # each with `metadata`, and perhaps `scores`

SAMPLE_COLUMNS = {
    "index": pa.int64(),
    "prompt_index": pa.int64(),
    "prompt_id": pa.string(),
    "prompt": pa.string(),
    "condition": pa.string(),
    "sample_index": pa.int64(),
    "completion": pa.string(),
    "token_ids": pa.list_(pa.int64()),
    "finish_reason": pa.string(),
    "accepted": pa.bool_(),
    "metadata": pa.string(),
}
REASONING_COLUMN = {"reasoning": pa.string()}  # of a job whose model is asked to think
_NEIGHBOUR = pa.struct({"prompt_index": pa.int64(), "prompt_id": pa.string(), "similarity": pa.float64()})
EMBEDDING_SCHEMA = pa.schema(
    {name: SAMPLE_COLUMNS[name] for name in ("index", "prompt_index", "prompt_id", "prompt", "metadata")}
    | {"embedding": pa.list_(pa.float64()), "neighbours": pa.list_(_NEIGHBOUR)}
)
SOURCE_COLUMNS = ("source", "source_label")  # which a dataset has only if some row does
# The writer holds a description of each group until the end, so small groups would make its memory grow.
_ROW_GROUP_BYTES = 8 * 2**20
# JSON may hold these as they are, but some readers of JSONL take them for the end of a line.
_LINE_BREAKS = {ord(mark): f"\\u{ord(mark):04x}" for mark in "\x85\u2028\u2029"}


def with_scores(columns: Mapping[str, pa.DataType], attribute_keys: Iterable[str]) -> pa.Schema:
    scores = ["perplexity", "distinct", *(f"attributes.{key}" for key in attribute_keys)]
    return pa.schema({**columns, **{f"scores.{name}": pa.float64() for name in scores}})


def row_columns(dataset: Dataset) -> dict[str, pa.DataType]:
    columns = dict.fromkeys(DatasetRow.model_fields, pa.string()) | {"confidence": pa.float64(), "index": pa.int64()}
    left_out = ["scores", *(() if dataset.report.get("has_sources") else SOURCE_COLUMNS)]
    left_out += [] if dataset.has_real_texts else ["confidence"]
    return {name: kind for name, kind in columns.items() if name not in left_out}


def _flat(row: BaseModel) -> dict[str, Any]:
    fields = row.model_dump()
    scores = fields.pop("scores", {})
    scores |= {f"attributes.{key}": score for key, score in scores.pop("attributes", {}).items()}
    fields["metadata"] = json.dumps(fields["metadata"], ensure_ascii=False)
    return fields | {f"scores.{name}": score for name, score in scores.items()}


def _jsonl(pages: Pages, _: pa.Schema) -> Iterator[bytes]:
    for page in pages:
        yield "".join(sample.model_dump_json() + "\n" for sample in page).translate(_LINE_BREAKS).encode()


def jsonl_of(pages: Iterable[Iterable[Mapping[str, Any]]]) -> Iterator[bytes]:
    for page in pages:
        yield "".join(json.dumps(each, ensure_ascii=False) + "\n" for each in page).translate(_LINE_BREAKS).encode()


def _cell(value: Any) -> Any:
    if isinstance(value, str):
        return guard(value)
    return json.dumps(value, ensure_ascii=False) if isinstance(value, bool | list) else value


def _csv(pages: Pages, schema: pa.Schema) -> Iterator[bytes]:
    def lines(rows: Iterable[Iterable[Any]]) -> bytes:
        text = io.StringIO()
        csv.writer(text).writerows(rows)
        return text.getvalue().encode()

    columns = schema.names
    yield lines([columns])
    for page in pages:
        yield lines([_cell(row.get(column)) for column in columns] for row in map(_flat, page))


class StreamingBuffer(io.RawIOBase):
    """A file to write to that cannot be rewound, since what has been written is taken out and sent."""

    def __init__(self) -> None:
        self._pieces: list[bytes] = []

    def writable(self) -> bool:
        return True

    def write(self, piece: Any) -> int:
        self._pieces.append(bytes(piece))
        return len(self._pieces[-1])

    def drain(self) -> bytes:
        pieces, self._pieces = self._pieces, []
        return b"".join(pieces)


def _parquet(pages: Pages, schema: pa.Schema) -> Iterator[bytes]:
    sink = StreamingBuffer()
    with pq.ParquetWriter(sink, schema) as writer:
        group = schema.empty_table()
        for page in pages:
            group = pa.concat_tables([group, pa.Table.from_pylist(list(map(_flat, page)), schema)])
            if group.nbytes >= _ROW_GROUP_BYTES:
                writer.write_table(group)
                group = schema.empty_table()
                yield sink.drain()
        if group.num_rows:
            writer.write_table(group)
    yield sink.drain()


@dataclass(frozen=True)
class Format:
    media_type: str
    write: Callable[[Pages, pa.Schema], Iterator[bytes]]


FORMATS = {
    "jsonl": Format("application/x-ndjson", _jsonl),
    "csv": Format("text/csv", _csv),
    "parquet": Format("application/vnd.apache.parquet", _parquet),
}
