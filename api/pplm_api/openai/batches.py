"""OpenAI's routes for batches and their files. An upload is an ordinary file, and results are read from the jobs."""

import re
from itertools import islice
from typing import Any, ClassVar, Literal
from uuid import uuid4

from flask import Response, request
from pydantic import Field

from pplm.errors import Conflict, NotFound, invalid, quoted
from pplm.spec import limits
from pplm.spec.fields import Metadata, Name
from pplm.spec.files import FileSummary
from pplm.spec.parsing import parse
from pplm.store.database import Database
from pplm.store.results import batches, files
from pplm.store.results.batches import StoredBatch
from pplm_api.openai import PREFIX
from pplm_api.openai.batch_input import REQUESTS, numbered_lines, read_batch
from pplm_api.openai.batch_output import batch_object, result_file
from pplm_api.openai.replies import Json
from pplm_api.openai.requests import Parameters
from pplm_api.operations import Query, Routes, idempotency
from pplm_api.routes.downloads import download
from pplm_api.services import services

routes = Routes("openai_batches", PREFIX)
_RESULT_ID = re.compile(r"file-(output|error)-(\w+)")
_COLUMNS = ["custom_id", "method", "url", "body"]


class NewBatch(Parameters):
    unsupported: ClassVar[dict[str, tuple[Any, ...]]] = {"output_expires_after": ()}

    input_file_id: Name
    endpoint: Literal["/v1/chat/completions", "/v1/completions"]
    completion_window: Literal["24h"]
    metadata: Metadata | None = None


class BatchesQuery(Query):
    limit: int = Field(default=20, ge=1, le=100)
    after: str = ""


class Upload(Parameters):
    unsupported: ClassVar[dict[str, tuple[Any, ...]]] = {"expires_after[anchor]": (), "expires_after[seconds]": ()}

    purpose: Literal["batch"]
    filename: str = Field(max_length=255)


class FilesQuery(Query):
    limit: int = Field(default=10_000, ge=1, le=10_000)
    after: str = ""
    order: Literal["asc", "desc"] = "desc"
    purpose: str | None = None


@routes.post("/batches")
def openai_create_batch(database: Database, body: NewBatch) -> Json:
    key, digest = idempotency(body.model_dump())
    if earlier := batches.find_submitted(database, key, digest):
        return openai_get_batch(database, earlier)
    batch_id, content = uuid4().hex, files.get_content(database, body.input_file_id.removeprefix("file-"))
    read = read_batch(content, body.endpoint, batch_id)
    about = body.model_dump() | {"requests": read.requests, "faults": read.faults}
    batch_id = batches.create_batch(database, batch_id, about, read.jobs, read.refused, key, digest)
    for model in {accepted.needs.model or services().settings.models[0] for accepted, _ in read.jobs}:
        services().broker.wake(model)
    return openai_get_batch(database, batch_id)


@routes.get("/batches")
def openai_list_batches(database: Database, query: BatchesQuery) -> Json:
    found = batches.list_batches(database, query.limit + 1, query.after.removeprefix("batch_"))
    return _page([batch_object(database, each) for each in found], query.limit)


@routes.get("/batches/<batch_id>")
def openai_get_batch(database: Database, batch_id: str) -> Json:
    return batch_object(database, batches.get_batch(database, batch_id.removeprefix("batch_")))


@routes.post("/batches/<batch_id>/cancel")
def openai_cancel_batch(database: Database, batch_id: str) -> Json:
    batch = batch_object(database, batches.cancel_batch(database, batch_id.removeprefix("batch_")))
    if batch["status"] != "cancelled":
        raise Conflict(f"The batch's status is {batch['status']}, so there is nothing to cancel.", "batch_finished")
    return batch


@routes.post("/files")
def openai_upload_file(database: Database) -> Json:
    request.max_content_length = limits.BATCH_FILE_BYTES + 2**16  # and the form around it
    if (sent := request.files.get("file")) is None:
        raise invalid("file", "is required. Send it as a part of a multipart form.")
    upload = parse(Upload, request.form.to_dict() | {"filename": re.split(r"[/\\]", sent.filename or "upload")[-1]})
    content = sent.read()
    if (rows := sum(1 for _ in islice(numbered_lines(content), REQUESTS + 1))) > REQUESTS:
        raise invalid("file", f"has more than the {REQUESTS:,} requests that a batch holds. Split it.")
    about = {"rows": rows, "columns": _COLUMNS, "preview": [], "sheet": None, "sheets": [], "warnings": []}
    return _uploaded(files.add_file(database, upload.filename, content, about))


@routes.get("/files")
def openai_list_files(database: Database, query: FilesQuery) -> Json:
    found = list(map(_uploaded, files.list_files(database, 2**30, None)[0]))
    found = found[::-1] if query.order == "asc" else found
    if query.after:
        ids = [each["id"] for each in found]
        if query.after not in ids:
            raise invalid("after", f"{quoted(query.after)} is no uploaded file. Give the last id of the page before.")
        found = found[ids.index(query.after) + 1 :]
    return _page([each for each in found if query.purpose in (None, each["purpose"])], query.limit)


@routes.get("/files/<file_id>")
def openai_get_file(database: Database, file_id: str) -> Json:
    if not (result := _result(database, file_id)):
        return _uploaded(files.get_file(database, file_id.removeprefix("file-")))
    batch, kind = result
    size = sum(map(len, result_file(database, batch, kind)))
    return _file(file_id, f"batch_{batch.id}_{kind}.jsonl", size, batch.created_at.timestamp(), "batch_output")


@routes.get("/files/<file_id>/content")
def openai_download_file(database: Database, file_id: str) -> Response:
    if result := _result(database, file_id):
        pieces = result_file(database, *result)
    else:
        pieces = iter([files.get_content(database, file_id.removeprefix("file-"))])
    return download(pieces, "application/octet-stream", f"{file_id}.jsonl")


@routes.delete("/files/<file_id>")
def openai_delete_file(database: Database, file_id: str) -> Json:
    if result := _result(database, file_id):
        batches.mark_deleted(database, result[0].id, result[1])
    else:
        files.delete_file(database, file_id.removeprefix("file-"))
    return {"id": file_id, "object": "file", "deleted": True}


def _result(database: Database, file_id: str) -> tuple[StoredBatch, str] | None:
    """The batch and the kind of its file that the id names, or None if it has the form of an upload's."""
    if not (named := _RESULT_ID.fullmatch(file_id)):
        return None
    kind, batch = named[1], batches.get_batch(database, named[2])
    if kind in batch.about["deleted"] or not batch_object(database, batch)[f"{kind}_file_id"]:
        raise NotFound(f"There is no file {quoted(file_id)}. Its batch has not ended, or it or a job was deleted.")
    return batch, kind


def _uploaded(file: FileSummary) -> Json:
    purpose = "batch" if "custom_id" in file.columns else "user_data"
    return _file(f"file-{file.id}", file.filename, file.bytes, file.created_at.timestamp(), purpose)


def _file(file_id: str, filename: str, size: int, created: float, purpose: str) -> Json:
    about = {"filename": filename, "bytes": size, "created_at": int(created), "purpose": purpose}
    return {"id": file_id, "object": "file", **about, "status": "processed"}


def _page(items: list[Json], limit: int) -> Json:
    """The first `limit` of these objects as OpenAI's list."""
    data = items[:limit]
    ends = {"first_id": data[0]["id"], "last_id": data[-1]["id"]} if data else {"first_id": None, "last_id": None}
    return {"object": "list", "data": data, **ends, "has_more": len(items) > limit}
