"""Uploaded files of prompts, examples and words."""

import re
from contextlib import suppress

from flask import request, url_for
from pydantic import BaseModel, Field
from werkzeug.exceptions import UnsupportedMediaType

from pplm.errors import InvalidInput
from pplm.ingest.previews import PreviewOptions, about, preview
from pplm.spec.fields import Name
from pplm.spec.files import Choices, File, FileOptions, FileSummary, StoredFile
from pplm.store.database import Database
from pplm.store.results import files
from pplm_api.operations import PageQuery, Query, Routes, raw_body

routes = Routes("files", "/v1/files")


class UploadQuery(FileOptions, Query):
    filename: str = Field(max_length=255, description="Its extension says how to read it.", examples=["prompts.csv"])
    text: Name | None = Field(default=None, description="The column or dotted path of the texts.")
    label: Name | None = Field(default=None, description="That of the labels.")
    remember: bool = Field(
        default=True, description="If false, these choices stay with the file only if it cannot be read without them."
    )


class FileQuery(PreviewOptions, Query):
    pass


class FilePage(BaseModel):
    items: list[FileSummary]
    next: str | None


@routes.post("", status=201, body="application/octet-stream", location=lambda file: url_for(".get_file", id=file.id))
def upload_file(database: Database, query: UploadQuery) -> File:
    """Upload a CSV, TSV, text, xlsx, JSON, JSONL, Parquet or Rasa YAML file

    The body is the file itself. The same name and content give the same id, and keep the earlier choices.
    """
    if request.mimetype == "multipart/form-data":
        raise UnsupportedMediaType("Send the file itself as the body, not a form: curl --data-binary @FILE.")
    filename, content = re.split(r"[/\\]", query.filename)[-1], raw_body()
    sent = StoredFile(filename, content, files.earlier_choices(database, filename, content))
    changes = query.model_dump(include=set(FileOptions.model_fields), exclude_none=True)
    if columns := query.model_dump(include={"text", "label"}, exclude_none=True):
        changes["columns"] = columns
    stored = read = about(sent, changes)
    if changes and not query.remember:
        with suppress(InvalidInput):
            stored = about(sent, {})
    file = files.set_about(database, files.add_file(database, filename, content, stored).id, stored)
    return file.model_copy(update=read | {"choices": file.choices})


@routes.get("")
def list_files(database: Database, query: PageQuery) -> FilePage:
    """List files, newest first"""
    items, cursor = files.list_files(database, query.limit, query.after)
    return FilePage(items=items, next=cursor)


@routes.get("/<id>")
def get_file(database: Database, id: str, query: FileQuery) -> File:
    """See how a file is read

    With `read_as`, `reading` has its first rows as a job or a word list would get them.
    """
    file = files.get_file(database, id)
    if not query.given():
        return file
    filename, content, choices = files.open_file(database, id)
    return file.model_copy(update=preview(filename, content, query, choices))


@routes.patch("/<id>")
def correct_file(database: Database, id: str, body: Choices) -> File:
    """Correct how a file is read

    Later previews and jobs read it so. A null has that choice guessed again.
    """
    return files.set_about(database, id, about(files.open_file(database, id), body.given()))


@routes.delete("/<id>")
def delete_file(database: Database, id: str) -> None:
    """Delete a file

    Jobs keep the rows that they read from it.
    """
    files.delete_file(database, id)
