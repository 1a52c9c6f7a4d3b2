"""JSON, JSONL and Parquet, whose rows name their own fields."""

import json
import os
import subprocess
import sys
from collections.abc import Iterable, Iterator
from typing import Any

from pplm.errors import PplmError
from pplm.ingest.chats import is_chat
from pplm.ingest.formats.decoding import decode
from pplm.ingest.formats.headers import Hints, fill
from pplm.ingest.paths import at_path
from pplm.ingest.table import Table, json_value
from pplm.spec import limits
from pplm.spec.parsing import read_json

_PARQUET_SECONDS = 60


def read_json_rows(table: Table, content: bytes, hints: Hints) -> None:
    """Fill the table from one JSON document or one on each line, whichever the extension says."""
    text = decode(table, content, hints.encoding)
    first, _, rest = text.strip().partition("\n")
    is_lines = table.filename.lower().endswith("l") and not first.startswith("[")
    is_lines = is_lines or bool(rest and first.startswith("[{") and first.rstrip().endswith("}]"))  # of bare chats
    if not first or (is_lines and first != "{") or (rest and first.rstrip().endswith(("}", '"')) and first[0] != "["):
        if text.count("\n") > 10 * limits.FILE_ROWS or text.count("[") + text.count("{") > limits.VALUES:
            raise table.too_much()
        lines = enumerate(text.split("\n"), 1)
        return fill_from_items(table, ((at, _parsed(table, line, at)) for at, line in lines if line.strip()))
    items = _items(table, _parsed(table, text, None))
    table.unit = "item"
    if items and all(isinstance(item, list) for item in items) and not is_chat(items[0]):
        return fill(table, enumerate(items, 1), hints, is_ragged=True)
    return fill_from_items(table, enumerate(items, 1))


def _parsed(table: Table, text: str, line: int | None) -> Any:
    try:
        return json_value(read_json(text, line or 1, limits.VALUES + limits.FILE_ROWS))
    except PplmError as error:
        raise table.error(str(error), line if error.errors else None) from None
    except RecursionError:
        raise table.error(f"is nested more than {limits.NESTING} levels deep. Flatten it.", line) from None


def _items(table: Table, document: Any) -> list[Any]:
    if isinstance(document, list):
        return document
    if isinstance(examples := at_path(document, "rasa_nlu_data.common_examples"), list):
        return examples
    fields = document if isinstance(document, dict) else {}
    lists = [value for value in fields.values() if isinstance(value, list)]
    if any(map(is_chat, lists)) or isinstance(fields.get("body"), dict):
        return [fields]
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
    command = [sys.executable, "-P", "-m", "pplm.ingest.formats.parquet"]
    # The program caps its memory, which a pool that reserves a gigabyte or a thread for each core would use up.
    environment = os.environ | {"ARROW_DEFAULT_MEMORY_POOL": "system", "OPENBLAS_NUM_THREADS": "1"}
    try:
        output = subprocess.run(
            command, input=content, capture_output=True, timeout=_PARQUET_SECONDS, check=True, env=environment
        ).stdout
    except subprocess.SubprocessError as error:
        said = (getattr(error, "stderr", None) or b"").decode(errors="replace").strip().rpartition("\n")[2]
        raise table.error(
            f"cannot be read as Parquet ({said.strip()[:200] or 'it takes too long'}). Save it again."
        ) from None
    *lines, last = output.splitlines()
    if refusal := json.loads(last):
        raise table.error(refusal)
    fill_from_items(table, enumerate((row for line in lines for row in json.loads(line)), 1))


def fill_from_items(table: Table, items: Iterable[tuple[int, Any]]) -> None:
    def rows() -> Iterator[tuple[int, dict[str, Any]]]:
        for number, item in items:
            item = {"messages": item} if is_chat(item) else item
            if isinstance(item, list):
                raise table.error('is a list. Write an object, such as {"text": …}, or a string.', number)
            row = item if isinstance(item, dict) else {"text": item}
            if cells := {name or "unnamed": value for name, value in row.items() if value is not None}:
                yield number, cells

    for number, row in table.within_limits(rows()):
        table.numbers.append(number)
        table.rows.append(row)
    table.columns = list({name: None for row in table.rows for name in row})
    if len(table.columns) > limits.FILE_COLUMNS:
        raise table.error(f"has more than {limits.FILE_COLUMNS} columns. Remove some.")
