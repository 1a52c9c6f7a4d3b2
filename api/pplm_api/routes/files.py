"""Uploaded files of prompts, examples and words."""

import re
from typing import Any

from flask import Blueprint, Response, request, url_for
from pydantic import BaseModel, Field
from werkzeug.exceptions import UnsupportedMediaType

from pplm.ingest.formats import read_table
from pplm.ingest.headers import Hints
from pplm.ingest.table import Table
from pplm.spec.fields import Name
from pplm.spec.files import File, FileSummary
from pplm.spec.parsing import parse
from pplm.store.results import files
from pplm_api.operations import Operation, PageQuery, Query, query_string, raw_body, reply
from pplm_api.services import services

blueprint = Blueprint("files", __name__, url_prefix="/v1/files")
_PREVIEW_ROWS = 5


class UploadQuery(Query):
    filename: str = Field(max_length=255, description="Its extension says how to read it.", examples=["prompts.csv"])


class FileQuery(Query):
    sheet: Name | None = None
    header: bool | None = Field(default=None, description="Whether the table has one. By default that is guessed.")


class FilePage(BaseModel):
    items: list[FileSummary]
    next: str | None


@blueprint.post("")
@Operation(File, 201, body="application/octet-stream", query=UploadQuery)
def upload_file() -> Response:
    """Upload a CSV, TSV, text, xlsx, JSON, JSONL or Parquet file

    The body is the file itself. The same name and content give the same id.
    """
    if request.mimetype == "multipart/form-data":
        raise UnsupportedMediaType("Send the file itself as the body, not a form: curl --data-binary @FILE.")
    filename = re.split(r"[/\\]", parse(UploadQuery, query_string()).filename)[-1]
    content = raw_body()
    file = files.add_file(services().database, filename, content, _about(read_table(filename, content)))
    return reply(file, 201, url_for(".get_file", id=file.id))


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
    """See how a file is read"""
    query, file = parse(FileQuery, query_string()), files.get_file(services().database, id)
    if query.given():
        table = read_table(*files.get_content(services().database, id), query.sheet, Hints(query.header))
        file = file.model_copy(update=_about(table))
    return reply(file)


@blueprint.delete("/<id>")
@Operation(status=204)
def delete_file(id: str) -> Response:
    """Delete a file

    Jobs keep the rows that they read from it.
    """
    files.delete_file(services().database, id)
    return Response(status=204)


def _about(table: Table) -> dict[str, Any]:
    return {
        "rows": len(table.rows),
        "columns": table.columns,
        "preview": [{column: row.get(column) for column in table.columns} for row in table.rows[:_PREVIEW_ROWS]],
        "sheet": table.sheet,
        "sheets": table.sheets,
        "warnings": table.warnings,
    }
