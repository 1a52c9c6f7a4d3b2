"""Uploaded files of prompts, examples and words."""

import re
from contextlib import suppress

from flask import Blueprint, Response, request, url_for
from pydantic import BaseModel, Field
from werkzeug.exceptions import UnsupportedMediaType

from pplm.errors import InvalidInput
from pplm.ingest.previews import PreviewOptions, about, preview
from pplm.spec.fields import Name
from pplm.spec.files import Choices, File, FileOptions, FileSummary, StoredFile
from pplm.spec.parsing import parse
from pplm.store.results import files
from pplm_api.operations import Operation, PageQuery, Query, json_body, query_string, raw_body, reply
from pplm_api.services import services

blueprint = Blueprint("files", __name__, url_prefix="/v1/files")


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


@blueprint.post("")
@Operation(File, 201, body="application/octet-stream", query=UploadQuery)
def upload_file() -> Response:
    """Upload a CSV, TSV, text, xlsx, JSON, JSONL, Parquet or Rasa YAML file

    The body is the file itself. The same name and content give the same id, and keep the earlier choices.
    """
    if request.mimetype == "multipart/form-data":
        raise UnsupportedMediaType("Send the file itself as the body, not a form: curl --data-binary @FILE.")
    query = parse(UploadQuery, query_string())
    filename, content = re.split(r"[/\\]", query.filename)[-1], raw_body()
    database = services().database
    sent = StoredFile(filename, content, files.earlier_choices(database, filename, content))
    changes = query.model_dump(include=set(FileOptions.model_fields), exclude_none=True)
    if columns := query.model_dump(include={"text", "label"}, exclude_none=True):
        changes["columns"] = columns
    stored = read = about(sent, changes)
    if changes and not query.remember:
        with suppress(InvalidInput):
            stored = about(sent, {})
    file = files.set_about(database, files.add_file(database, filename, content, stored).id, stored)
    return reply(file.model_copy(update=read | {"choices": file.choices}), 201, url_for(".get_file", id=file.id))


@blueprint.get("")
@Operation(FilePage, query=PageQuery)
def list_files() -> Response:
    """List files, newest first"""
    query = parse(PageQuery, query_string())
    items, cursor = files.list_files(services().database, query.limit, query.after)
    return reply(FilePage(items=items, next=cursor))


@blueprint.get("/<id>")
@Operation(File, query=FileQuery)
def get_file(id: str) -> Response:
    """See how a file is read

    With `read_as`, `reading` has its first rows as a job or a word list would get them.
    """
    query, file = parse(FileQuery, query_string()), files.get_file(services().database, id)
    if query.given():
        filename, content, choices = files.open_file(services().database, id)
        file = file.model_copy(update=preview(filename, content, query, choices))
    return reply(file)


@blueprint.patch("/<id>")
@Operation(File, body=Choices)
def correct_file(id: str) -> Response:
    """Correct how a file is read

    Later previews and jobs read it so. A null has that choice guessed again.
    """
    changes, database = parse(Choices, json_body()).given(), services().database
    return reply(files.set_about(database, id, about(files.open_file(database, id), changes)))


@blueprint.delete("/<id>")
@Operation(status=204)
def delete_file(id: str) -> Response:
    """Delete a file

    Jobs keep the rows that they read from it.
    """
    files.delete_file(services().database, id)
    return Response(status=204)
