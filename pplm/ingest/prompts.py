"""A table's rows as prompts."""

import json
import re
from collections.abc import Collection
from typing import Any

from pplm.errors import quoted
from pplm.ingest.chats import UnfitChat, as_chat, is_chat, without_last_reply
from pplm.ingest.columns import Columns, as_text
from pplm.ingest.formats.headers import QUESTION, TEXT, plain_name
from pplm.ingest.layouts import Layout, layout_of
from pplm.ingest.paths import structured
from pplm.ingest.table import Table, extent
from pplm.spec import limits
from pplm.spec.files import LastReply

FIELDS = ("text", "messages", "id", "conditions", "metadata", "texts", "source_label")


def prompts_from(
    columns: Columns,
    placeholders: Collection[str],
    needs_text: bool,
    for_trained: bool = False,
    last_reply: LastReply | None = None,
) -> list[dict[str, Any]]:
    """A table's rows as prompts.

    `placeholders` are those of the job's templates, whose spelling the metadata's keys follow.
    """
    table = columns.table
    if not columns.chosen.keys() & {"messages", "texts"}:
        columns.recall("text")
    is_own = for_trained or not needs_text or columns.chosen.keys() & {"text", "messages", "texts"}
    first = {column: cell for column, cell in table.rows[0].items() if column not in placeholders}
    layout = None if is_own else layout_of(first, table.columns)
    has_named_text = bool(columns.chosen.get("text")) and not columns.chosen.get("messages")
    own = {"id": _id_column(columns, layout)} | {key: columns.by_name(key, [key]) for key in ("conditions", "metadata")}
    # Only for a trained generator, since for any other model these columns are metadata.
    own |= {key: columns.by_name(key, [plain_name(key)] * for_trained) for key in ("texts", "source_label")}
    text = None
    if layout:
        table.warnings += [f"{table.filename}: {layout.note}"] if layout.note else []
    else:
        own["messages"] = columns.by_name("messages", ["messages"])
        if for_trained:
            columns.by_name("text", TEXT, ["source"])
        is_needed = needs_text and not (own["messages"] or own["texts"])
        text = columns.text(QUESTION) if is_needed else columns.by_name("text", TEXT)
    keys = metadata_keys(columns, placeholders, layout.used if layout else ())
    prompts, empty = [], []
    for number, row in zip(table.numbers, table.rows, strict=True):
        prompt = {key: _field(key, row[column]) for key, column in own.items() if column in row}
        metadata = prompt.get("metadata", {})
        others = {key: row[column] for column, key in keys.items() if column in row}
        prompt["metadata"] = (metadata if isinstance(metadata, dict) else {"metadata": metadata}) | others
        try:
            given = layout.prompt(row) if layout else row.get(text or "")
            if has_named_text and given is not None:
                prompt.pop("messages", None)
            if is_chat(given):
                prompt["messages"] = given
            elif given is not None or not prompt.keys() & {"messages", "texts"}:
                prompt["text"] = "" if given is None else as_text(given)
                empty += [number] if given is None and (text or layout) else []
            if isinstance(prompt.get("messages"), list):
                prompt["messages"] = as_chat(prompt["messages"])
        except UnfitChat as error:
            raise table.error(f"{error}, or remove the row.", number) from None
        prompts.append(prompt)
    if layout:
        columns.chosen["messages" if "messages" in prompts[0] else "text"] = layout.place
    if empty:
        others_too = f", as are {len(empty) - 1:,} more" if empty[1:] else ""
        place = quoted(layout.place) if layout else columns.shown(str(text))
        table.warn(f"has nothing under {place}, so it is the empty prompt{others_too}.", empty[0])
    _settle_last_replies(table, prompts, last_reply, "drop" if layout and not layout.keeps_reply else "continue")
    return prompts


def _id_column(columns: Columns, layout: Layout | None) -> str | None:
    table, is_named = columns.table, "id" in columns.chosen
    column = columns.by_name("id", ["id"], *([plain_name(name)] for name in (layout.ids if layout else ())))
    if column and not is_named:
        ids = {as_text(row[column]) for row in table.rows if isinstance(row.get(column), str | int)}
        if len(ids) < len(table.rows):
            table.warn(f"the column {quoted(column)} has gaps or repeats, so it is metadata and not the prompts' ids.")
            column = columns.chosen["id"] = None
    return column


def metadata_keys(columns: Columns, placeholders: Collection[str], used: Collection[str]) -> dict[str, str]:
    """The key in the metadata for each column that goes there."""
    spelt = {plain_name(name): name for name in placeholders}
    free, keys = set(columns.free()) - set(used), {}
    for column in columns.table.columns:
        if (key := spelt.get(plain_name(column), column)) in placeholders:
            keys[column] = key
        elif column in free and any(_is_too_long(row[column]) for row in columns.table.rows if column in row):
            most = limits.METADATA_BYTES // 2**10
            columns.table.warn(f"{columns.shown(column)} was left out, since metadata holds at most {most} KiB.")
        elif column in free:
            keys[column] = key
    return keys


def _is_too_long(cell: Any) -> bool:
    size = len(cell) if isinstance(cell, str) else sum(extent([cell])) if isinstance(cell, list | dict) else 0
    return size > 1000 and len(json.dumps(cell, ensure_ascii=False).encode()) > limits.METADATA_BYTES


def _field(key: str, value: Any) -> Any:
    """A cell as a prompt's field.

    A spreadsheet's cell holds a list or an object as JSON, or names with commas between them.
    """
    if key in ("id", "source_label"):
        return as_text(value)
    if key == "conditions" and isinstance(names := as_text(structured(value)), str):
        return [name.strip() for name in re.split("[,;]", names) if name.strip()] or None
    return structured(value)


def _settle_last_replies(
    table: Table, prompts: list[dict[str, Any]], asked: LastReply | None, usual: LastReply
) -> None:
    """Drop or keep the assistant's message at the end of a chat."""
    chats = (each for each in prompts if isinstance(each.get("messages"), list))
    answered = [each for each in chats if each["messages"] and each["messages"][-1]["role"] == "assistant"]
    for prompt in answered if (asked or usual) == "drop" else ():
        prompt["messages"] = without_last_reply(prompt["messages"])
    if answered and not asked and usual == "continue":
        table.warn(
            f"{len(answered):,} of {len(prompts):,} chats end with the assistant's reply, which the model will "
            'continue. To have it answer afresh, set "last_reply": "drop".'
        )
