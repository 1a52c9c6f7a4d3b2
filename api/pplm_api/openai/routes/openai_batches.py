"""OpenAI's routes for batches."""

from typing import Any, ClassVar, Literal
from uuid import uuid4

from flask import Blueprint, Response, jsonify
from pydantic import Field

from pplm.errors import Conflict
from pplm.spec.fields import Metadata, Name
from pplm.spec.parsing import parse
from pplm.store.results import batches, files
from pplm_api.idempotency import idempotency_key, request_digest
from pplm_api.openai import PREFIX
from pplm_api.openai.batch_input import read_batch
from pplm_api.openai.batch_output import batch_object
from pplm_api.openai.replies import page
from pplm_api.openai.requests import Parameters
from pplm_api.operations import Query, json_body, query_string
from pplm_api.services import services

blueprint = Blueprint("openai_batches", __name__, url_prefix=f"{PREFIX}/batches")


class NewBatch(Parameters):
    unsupported: ClassVar[dict[str, tuple[Any, ...]]] = {"output_expires_after": ()}

    input_file_id: Name
    endpoint: Literal["/v1/chat/completions", "/v1/completions"]
    completion_window: Literal["24h"]
    metadata: Metadata | None = None


class BatchesQuery(Query):
    limit: int = Field(default=20, ge=1, le=100)
    after: str = ""


@blueprint.post("")
def openai_create_batch() -> Response:
    new, database, batch_id = parse(NewBatch, json_body()), services().database, uuid4().hex
    key, digest = idempotency_key(), request_digest(new.model_dump())
    if earlier := batches.find_submitted(database, key, digest):
        return openai_get_batch(earlier)
    _, content = files.get_content(database, new.input_file_id.removeprefix("file-"))
    read = read_batch(content, new.endpoint, batch_id)
    about = new.model_dump() | {"requests": read.requests, "faults": read.faults}
    own_jobs = list(zip(read.jobs, read.sizes, strict=True))
    batch_id = batches.create_batch(database, batch_id, about, own_jobs, read.refused, key, digest)
    for model in {each.needs.model or services().settings.models[0] for each in read.jobs}:
        services().broker.wake(model)
    return openai_get_batch(batch_id)


@blueprint.get("")
def openai_list_batches() -> Response:
    query, database = parse(BatchesQuery, query_string()), services().database
    found = batches.list_batches(database, query.limit + 1, query.after.removeprefix("batch_"))
    return jsonify(page([batch_object(database, each) for each in found], query.limit))


@blueprint.get("/<batch_id>")
def openai_get_batch(batch_id: str) -> Response:
    database = services().database
    return jsonify(batch_object(database, batches.get_batch(database, batch_id.removeprefix("batch_"))))


@blueprint.post("/<batch_id>/cancel")
def openai_cancel_batch(batch_id: str) -> Response:
    database = services().database
    batch = batch_object(database, batches.cancel_batch(database, batch_id.removeprefix("batch_")))
    if batch["status"] != "cancelled":
        raise Conflict(f"The batch's status is {batch['status']}, so there is nothing to cancel.", "batch_finished")
    return jsonify(batch)
