"""Puts a file's rows in the place where a request names the file."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any, cast

from pplm.errors import FieldError, InvalidInput, NotFound, invalid
from pplm.ingest.columns import errors_by_line
from pplm.ingest.labels import unify_labels
from pplm.ingest.reading import Reader
from pplm.spec.files import FileField, FileReference, StoredFile
from pplm.spec.parsing import validate
from pplm.spec.resolved import Resolved, ResolvedFile

OpenFile = Callable[[str], StoredFile | tuple[str, bytes]]  # by its id; raises NotFound


@dataclass
class FilesRead:
    """What a job records of its files."""

    resolved: Resolved = field(default_factory=Resolved)
    warnings: list[str] = field(default_factory=list)


@contextmanager
def spec_files_read(
    spec: Any, fields: Sequence[FileField], open_file: OpenFile, trained: Collection[str] = ()
) -> Iterator[FilesRead]:
    """Write the rows of each file into the unchecked `spec`. Within this, an error about a row names its line.

    trained: the names of the trained models, whose prompts have more columns.
    """
    read = FilesRead()
    with ExitStack() as stack:
        for each in fields:
            if not isinstance(spec, dict) or spec.get(each.name) is None:
                continue
            path = f"spec.{each.name}"
            reference = _take_reference(spec, each.name, each.replaces, path)
            file = _opened(open_file, reference, path)
            reader = Reader(each.layout, file, reference, f"{path}.columns", spec, trained)
            spec[each.replaces] = reader.rows()
            table, chosen = reader.columns.table, reader.columns.used()
            about = ResolvedFile(id=reference.id, filename=table.filename, sheet=table.sheet, columns=chosen)
            about["encoding"], about["delimiter"] = table.encoding, table.delimiter
            read.resolved |= cast(Resolved, {each.recorded_as: about})
            read.warnings += table.warnings
            stack.enter_context(errors_by_line(table, each.replaces))
        if isinstance(spec, dict):
            unify_labels(spec)
        yield read


@contextmanager
def word_file_read(body: Any, open_file: OpenFile) -> Iterator[FilesRead]:
    """Write the words of a new attribute's file into `body`. A text file is a plain list unless the body says more."""
    if not isinstance(body, dict) or body.get("file") is None:
        yield FilesRead()
        return
    reference = _take_reference(body, "file", "words", "file")
    reader = Reader("words", _opened(open_file, reference, "file"), reference, "file.columns")
    body["words"] = reader.rows()
    with errors_by_line(reader.columns.table, "words"):
        yield FilesRead(warnings=reader.columns.table.warnings)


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


def _opened(open_file: OpenFile, reference: FileReference, path: str) -> StoredFile:
    try:
        return StoredFile(*open_file(reference.id))
    except NotFound as error:
        raise invalid(f"{path}.id", str(error)) from None
