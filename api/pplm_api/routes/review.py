"""Reviewing a dataset: finding its rows, deciding on them, and asking for more like those kept."""

from functools import partial
from hashlib import sha256
from typing import Any, Literal

from flask import Blueprint, Response, request
from pydantic import BaseModel, Field

from pplm.jobs.synthesize.more import more_like_kept
from pplm.spec import limits
from pplm.spec.datasets.filters import RowFilter
from pplm.spec.datasets.review import GivenDecision, Review, ReviewedRow, check_filter, check_labels
from pplm.spec.fields import Request
from pplm.spec.parsing import parse
from pplm.store.queue import jobs
from pplm.store.results import datasets, review
from pplm_api.operations import Operation, PageQuery, json_body, query_string, reply
from pplm_api.services import services

blueprint = Blueprint("review", __name__, url_prefix="/v1/datasets/<id>")


class ReviewQuery(RowFilter, PageQuery):
    pass


class Decisions(Request):
    rows: list[GivenDecision] = Field(min_length=1, max_length=limits.PAGE, fail_fast=True)


class DecidedRows(BaseModel):
    items: list[ReviewedRow]
    review: Review


class RowPage(DecidedRows):
    next: str | None
    total: int = Field(description="The rows that match.")


class MoreJob(BaseModel):
    kind: Literal["synthesize"]
    spec: dict[str, Any] = Field(description="It lacks `about` if the dataset was not made from a description.")


@blueprint.get("/rows")
@Operation(RowPage, query=ReviewQuery)
def list_rows(id: str) -> Response:
    """Search a dataset's rows, with the decisions on them applied"""
    query, database = parse(ReviewQuery, query_string()), services().database
    check_filter(query, datasets.get_dataset(database, id))
    items, cursor, total, counts = review.find_rows(database, id, query, query.limit, query.after)
    return reply(RowPage(items=items, next=cursor, total=total, review=counts))


@blueprint.patch("/rows")
@Operation(DecidedRows, body=Decisions, errors=[409])
def decide_rows(id: str) -> Response:
    """Keep, reject, relabel or edit rows

    Exports follow the decisions at once. A job of kind `revise_dataset` makes its next version from them.
    """
    given, database = parse(Decisions, json_body()).rows, services().database
    check_labels(given, datasets.get_dataset(database, id), "rows")
    # All callers share one token, so one that sends no etag is known only by its address and its program.
    caller = sha256(f"{request.remote_addr} {request.user_agent}".encode()).hexdigest()[:16]
    items, counts = review.decide(database, id, given, caller)
    return reply(DecidedRows(items=items, review=counts))


@blueprint.get("/more")
@Operation(MoreJob, errors=[409])
def get_more_job(id: str) -> Response:
    """Get the body of a job that would write more rows like those kept"""
    database = services().database
    read, spec_of = partial(review.first_rows, database, id), partial(jobs.get_spec, database)
    body = more_like_kept(datasets.get_dataset(database, id), read, spec_of)
    return reply(MoreJob.model_validate(body))
