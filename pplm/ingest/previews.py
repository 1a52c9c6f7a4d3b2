"""What is read from a file, for a user to check before a job takes it."""

from collections import Counter
from typing import Any, Literal

from pydantic import Field

from pplm.errors import InvalidInput
from pplm.ingest.columns import Columns, errors_by_line
from pplm.ingest.labels import unify_labels
from pplm.ingest.paths import text_paths
from pplm.ingest.reading import Reader
from pplm.spec import limits
from pplm.spec.attributes.bag import BagFields
from pplm.spec.datasets.examples import Example, OwnTexts
from pplm.spec.fields import Name, Request
from pplm.spec.files import ROLES, Choices, FileOptions, FileUse, LastReply, Layout, Reading, ReadingError, StoredFile
from pplm.spec.generation.generate import PromptsSpec
from pplm.spec.parsing import validate

_RAW_ROWS, _READ_ROWS = 5, 20


class _Examples(Request):
    examples: list[Example] = Field(max_length=limits.EXAMPLES, fail_fast=True)


class _Texts(Request):
    texts: OwnTexts


# The layout, the fields that a column may be named for, and what a job checks its rows by.
_READINGS: dict[str, tuple[Layout | Literal["words"], tuple[str, ...], type[Request] | None]] = {
    "prompts": ("prompts", ("text",), PromptsSpec),
    "examples": ("labelled", ("text", "label"), _Examples),
    "texts": ("texts", ("text", "label"), _Texts),
    "training": ("labelled_or_pairs", ROLES, None),
    "words": ("words", ("text",), BagFields),
}


class PreviewOptions(FileOptions):
    read_as: Literal["prompts", "examples", "texts", "training", "words"] | None = None
    text: Name | None = Field(default=None, description="The column or dotted path of the texts, with `read_as`.")
    label: Name | None = Field(default=None, description="That of the labels.")
    no_label: bool = Field(default=False, description="Read no labels, whatever columns there are.")
    source: Name | None = Field(default=None, description="That of the sources, for `training` a generator.")
    target: Name | None = Field(default=None, description="That of their targets.")
    last_reply: LastReply | None = None
    recall: bool = Field(default=True, description="Whether the file's stored choices fill in what is left out here.")


def about(file: StoredFile, changes: dict[str, Any]) -> dict[str, Any]:
    """The fields of a `File` once its choices are changed so. Refuses changes that do not fit it."""
    choices = file.choices.changed(changes)
    columns = Reader(None, file._replace(choices=choices), FileUse(), "columns").columns
    fields = _about(columns)
    columns.choose({key: name for key, name in changes.get("columns", {}).items() if name}, ROLES)
    columns.recall(*ROLES)
    sheet = columns.table.sheet if choices != Choices() else None
    return fields | {"choices": choices.model_dump() | {"sheet": sheet, "columns": columns.used()}}


def _about(columns: Columns) -> dict[str, Any]:
    table = columns.table
    return {
        "rows": len(table.rows),
        "left_out": table.left_out,
        "columns": table.columns,
        "preview": [{column: row.get(column) for column in table.columns} for row in table.rows[:_RAW_ROWS]],
        "sheet": table.sheet,
        "sheets": table.sheets,
        "warnings": table.warnings,
        "encoding": table.encoding,
        "delimiter": table.delimiter,
        "header": table.has_header,
        "paths": list(text_paths(table)),
    }


def preview(filename: str, content: bytes, options: PreviewOptions, stored: Choices | None = None) -> dict[str, Any]:
    """The fields of a `File`, with the `reading` if one is asked for. A job's error is reported there."""
    file, noun = StoredFile(filename, content, stored or Choices()), options.read_as
    layout, roles, check = _READINGS[noun] if noun else (None, (), None)
    named = options.model_dump(include=set(roles), exclude_none=True)
    named |= {"label": None} if options.no_label and noun in ("texts", "training") else {}
    reader = Reader(
        layout, file, FileUse(**options.model_dump(include=set(FileUse.model_fields)), columns=named), "columns"
    )
    fields, columns = _about(reader.columns), reader.columns
    if not noun:
        return fields
    try:
        rows = reader.rows()
        spec: dict[str, Any] = {noun: rows}
        unify_labels(spec)
        with errors_by_line(columns.table, noun):
            validate(check, spec) if check else None
        labels = Counter(row["label"] for row in spec[noun] if "label" in roles and "label" in row)
        first = [{"text": row} if noun == "words" else row for row in spec[noun][:_READ_ROWS]]
        reading = Reading(columns={}, count=len(rows), rows=first, labels=dict(labels.most_common(limits.LABELS + 1)))
    except InvalidInput as error:
        fault = error.errors[0]
        field = {f"columns.{role}": role for role in ROLES}.get(fault.field, "")
        reading = Reading(columns={}, error=ReadingError(field=field, message=fault.message if field else str(fault)))
    reading.columns = columns.used()
    return fields | {"left_out": columns.table.left_out, "reading": reading}
