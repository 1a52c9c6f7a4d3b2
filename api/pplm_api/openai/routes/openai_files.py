"""OpenAI's routes for files. An upload is an ordinary file, and a batch's results are read from its jobs."""

import re
from itertools import islice
from typing import Any, ClassVar, Literal

from flask import Blueprint, Response, jsonify, request
from pydantic import Field

from pplm.errors import NotFound, invalid, quoted
from pplm.spec.files import FileSummary
from pplm.spec.parsing import parse
from pplm.store.results import batches, files
from pplm.store.results.batches import StoredBatch
from pplm_api.openai import PREFIX
from pplm_api.openai.batch_input import REQUESTS, numbered_lines
from pplm_api.openai.batch_output import batch_object, result_file
from pplm_api.openai.replies import Json, page
from pplm_api.openai.requests import Parameters
from pplm_api.operations import Query, download, query_string
from pplm_api.services import services

blueprint = Blueprint("openai_files", __name__, url_prefix=f"{PREFIX}/files")
_RESULT_ID = re.compile(r"file-(output|error)-(\w+)")
_COLUMNS = ["custom_id", "method", "url", "body"]


class Upload(Parameters):
    unsupported: ClassVar[dict[str, tuple[Any, ...]]] = {"expires_after[anchor]": (), "expires_after[seconds]": ()}

    purpose: Literal["batch"]
    filename: str = Field(max_length=255)


class FilesQuery(Query):
    limit: int = Field(default=10_000, ge=1, le=10_000)
    after: str = ""
    order: Literal["asc", "desc"] = "desc"
    purpose: str | None = None


@blueprint.post("")
def openai_upload_file() -> Response:
    if (sent := request.files.get("file")) is None:
        raise invalid("file", "is required. Send it as a part of a multipart form.")
    upload = parse(Upload, request.form.to_dict() | {"filename": re.split(r"[/\\]", sent.filename or "upload")[-1]})
    content = sent.read()
    if (rows := sum(1 for _ in islice(numbered_lines(content), REQUESTS + 1))) > REQUESTS:
        raise invalid("file", f"has more than the {REQUESTS:,} requests that a batch holds. Split it.")
    about = {"rows": rows, "columns": _COLUMNS, "preview": [], "sheet": None, "sheets": [], "warnings": []}
    return jsonify(_uploaded(files.add_file(services().database, upload.filename, content, about)))


@blueprint.get("")
def openai_list_files() -> Response:
    query = parse(FilesQuery, query_string())
    found = list(map(_uploaded, files.list_files(services().database, 2**30, None)[0]))
    found = found[::-1] if query.order == "asc" else found
    if query.after:
        ids = [each["id"] for each in found]
        if query.after not in ids:
            raise invalid("after", f"{quoted(query.after)} is no uploaded file. Give the last id of the page before.")
        found = found[ids.index(query.after) + 1 :]
    return jsonify(page([each for each in found if query.purpose in (None, each["purpose"])], query.limit))


@blueprint.get("/<file_id>")
def openai_get_file(file_id: str) -> Response:
    if not (result := _result(file_id)):
        return jsonify(_uploaded(files.get_file(services().database, file_id.removeprefix("file-"))))
    batch, kind = result
    size = sum(map(len, result_file(services().database, batch, kind)))
    return jsonify(_file(file_id, f"batch_{batch.id}_{kind}.jsonl", size, batch.created_at.timestamp(), "batch_output"))


@blueprint.get("/<file_id>/content")
def openai_download_file(file_id: str) -> Response:
    if result := _result(file_id):
        pieces = result_file(services().database, *result)
    else:
        pieces = iter([files.get_content(services().database, file_id.removeprefix("file-"))[1]])
    return download(pieces, "application/octet-stream", f"{file_id}.jsonl")


@blueprint.delete("/<file_id>")
def openai_delete_file(file_id: str) -> Response:
    if result := _result(file_id):
        batches.mark_deleted(services().database, result[0].id, result[1])
    else:
        files.delete_file(services().database, file_id.removeprefix("file-"))
    return jsonify({"id": file_id, "object": "file", "deleted": True})


def _result(file_id: str) -> tuple[StoredBatch, str] | None:
    """The batch and the kind of its file that the id names, or None if it has the form of an upload's."""
    if not (named := _RESULT_ID.fullmatch(file_id)):
        return None
    kind, batch = named[1], batches.get_batch(services().database, named[2])
    if kind in batch.about["deleted"] or not batch_object(services().database, batch)[f"{kind}_file_id"]:
        raise NotFound(f"There is no file {quoted(file_id)}. Its batch has not ended, or it or a job was deleted.")
    return batch, kind


def _uploaded(file: FileSummary) -> Json:
    purpose = "batch" if "custom_id" in file.columns else "user_data"
    return _file(f"file-{file.id}", file.filename, file.bytes, file.created_at.timestamp(), purpose)


def _file(file_id: str, filename: str, size: int, created: float, purpose: str) -> Json:
    about = {"filename": filename, "bytes": size, "created_at": int(created), "purpose": purpose}
    return {"id": file_id, "object": "file", **about, "status": "processed"}
