"""Puts an uploaded file's rows in the place where a request names it."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from pplm.errors import FieldError, InvalidInput, NotFound, invalid
from pplm.ingest.columns import (
    Columns,
    errors_by_line,
    examples_from,
    prompts_from,
    training_examples_from,
    words_from,
)
from pplm.ingest.formats import read_table
from pplm.ingest.headers import Hints
from pplm.ingest.word_lists import read_words
from pplm.spec.files import FILE_FIELDS, FileReference
from pplm.spec.parsing import validate
from pplm.spec.prompts import placeholders
from pplm.store.results import files
from pplm_api.services import services

_FIELDS = {
    "prompts": ("text", "messages", "id", "conditions", "metadata", "texts", "source_label"),
    "examples": ("text", "label"),
    "training": ("text", "label", "source", "target"),
    "words": ("text",),
}


@dataclass
class Read:
    """What a job records of its file."""

    resolved: dict[str, Any] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


@contextmanager
def job_file_read(body: Any, trained: Collection[str]) -> Iterator[Read]:
    """Changes `body`. Within this, an error about a prompt or an example names its line. trained: models' names."""
    spec = body.get("spec") if isinstance(body, dict) else None
    kind = str(body.get("kind") or "generate") if spec else ""
    key, listed = FILE_FIELDS.get(kind, ("", ""))
    if not (key and isinstance(spec, dict)) or spec.get(key) is None:
        yield Read()
        return
    reference = _take_reference(spec, key, listed, f"spec.{key}")
    if listed == "prompts":
        (names, needs_text), for_trained = _needs(spec), str(spec.get("model")) in trained
        columns = _columns(reference, f"spec.{key}", listed, [*names, *("source", "texts") * for_trained])
        spec[listed] = prompts_from(columns, names, needs_text, for_trained)
    elif kind == "train_classifier":
        spec[listed] = examples_from(columns := _columns(reference, f"spec.{key}", listed))
    else:
        columns = _columns(reference, f"spec.{key}", "training", ["source", "target"])
        has_pairs = spec["objective"] == "seq2seq" if spec.get("objective") else None
        spec[listed] = training_examples_from(columns, kind == "train_vae", has_pairs)
    table, chosen = columns.table, {field: column for field, column in columns.chosen.items() if column}
    about = {"id": reference.id, "filename": table.filename, "sheet": table.sheet, "columns": chosen}
    with errors_by_line(table, listed):
        yield Read({"file": about}, table.warnings)


@contextmanager
def word_file_read(body: Any) -> Iterator[Read]:
    """The same for a new attribute. A text file is a plain list unless the request says more about it."""
    if not isinstance(body, dict) or body.get("file") is None:
        yield Read()
        return
    reference = _take_reference(body, "file", "words", "file")
    filename, content = _content(reference, "file")
    if filename.lower().endswith(".txt") and b"\t" not in content and not (reference.columns or reference.header):
        body["words"], warnings = read_words(filename, content)
        yield Read(warnings=warnings)
        return
    columns = _columns(reference, "file", "words")
    body["words"] = words_from(columns)
    with errors_by_line(columns.table, "words"):
        yield Read(warnings=columns.table.warnings)


def _take_reference(fields: dict[str, Any], key: str, listed: str, path: str) -> FileReference:
    if fields.get(listed) is not None:
        raise invalid(path, f'takes the place of "{listed}". Remove one.')
    given = fields.pop(key)
    if isinstance(given, str) or (isinstance(given, dict) and "path" in given):
        raise invalid(
            path, 'must be {"id": …}, since the server opens no path. POST /v1/files uploads a file and gives its id.'
        )
    try:
        return validate(FileReference, given)
    except InvalidInput as error:
        raise InvalidInput(
            *(FieldError(f"{path}.{each.field}".removesuffix(".body"), each.message) for each in error.errors)
        ) from None


def _content(reference: FileReference, path: str) -> tuple[str, bytes]:
    try:
        return files.get_content(services().database, reference.id)
    except NotFound as error:
        raise invalid(f"{path}.id", str(error)) from None


def _columns(reference: FileReference, path: str, listed: str, expected: Iterable[str] = ()) -> Columns:
    hints = Hints(reference.header, [*filter(None, reference.columns.values()), *expected])
    table = read_table(*_content(reference, path), reference.sheet, hints)
    return Columns(table, reference.columns, f"{path}.columns", _FIELDS[listed])


def _needs(spec: dict[str, Any]) -> tuple[set[str], bool]:
    """The metadata that the templates of an unchecked spec take, and whether any condition takes a prompt's text."""
    conditions = spec["conditions"] if isinstance(spec.get("conditions"), list) else []
    templates = [each.get("template") for each in conditions if isinstance(each, dict)] or [None]
    names = {name for each in templates for name in (placeholders(each) if isinstance(each, str) else ["text"])}
    return names - {"text"}, "text" in names
