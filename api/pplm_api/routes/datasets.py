"""Datasets, and their review: finding rows, deciding on them, and asking for more like those kept."""

from functools import partial
from hashlib import sha256
from typing import Any, Literal

from flask import request
from pydantic import BaseModel, Field

from pplm.jobs.synthesize.more import more_like_kept
from pplm.spec import limits
from pplm.spec.datasets.dataset import Dataset, DatasetSummary
from pplm.spec.datasets.filters import ListFilter, RowFilter, check_among
from pplm.spec.datasets.review import DecidedRows, GivenDecision, RowPage, check_filter, check_labels
from pplm.spec.fields import Request
from pplm.store.database import Database
from pplm.store.queue import jobs
from pplm.store.results import datasets, review, revisions
from pplm_api.operations import PageQuery, Query, Routes

routes = Routes("datasets", "/v1/datasets")


class DatasetPage(BaseModel):
    items: list[DatasetSummary]
    next: str | None


class DatasetsQuery(ListFilter, PageQuery):
    pass


class DeleteQuery(Query):
    force: bool = Field(default=False, description="Even if it has decisions that its later versions lack.")


class ReviewQuery(RowFilter, PageQuery):
    pass


class Decisions(Request):
    rows: list[GivenDecision] = Field(min_length=1, max_length=limits.PAGE, fail_fast=True)


class MoreJob(BaseModel):
    kind: Literal["synthesize"]
    spec: dict[str, Any] = Field(description="It lacks `about` if the dataset was not made from a description.")
    metadata: dict[str, Any] = Field(description="`unreviewed` lists any labels whose examples are unreviewed rows.")


@routes.get("")
def list_datasets(database: Database, query: DatasetsQuery) -> DatasetPage:
    """List datasets, newest first"""
    check_among("kind", query.kind, ("build_dataset", "synthesize", "label"), "kind of dataset")
    items, cursor = datasets.list_datasets(database, query.limit, query.after, query)
    return DatasetPage(items=items, next=cursor)


@routes.get("/<id>")
def get_dataset(database: Database, id: str) -> Dataset:
    """Get a dataset's counts, settings, sources and report"""
    return datasets.get_dataset(database, id)


@routes.delete("/<id>", errors=[409])
def delete_dataset(database: Database, id: str, query: DeleteQuery) -> None:
    """Delete a dataset with its review, and keep its jobs and its other versions"""
    revisions.delete_dataset(database, id, query.force)


@routes.get("/<id>/rows")
def list_rows(database: Database, id: str, query: ReviewQuery) -> RowPage:
    """Search a dataset's rows, with the decisions on them applied"""
    check_filter(query, datasets.get_dataset(database, id))
    return review.find_rows(database, id, query, query.limit, query.after)


@routes.patch("/<id>/rows", errors=[409])
def decide_rows(database: Database, id: str, body: Decisions) -> DecidedRows:
    """Keep, reject, relabel or edit rows

    Exports follow the decisions at once. A job of kind `revise_dataset` makes its next version from them.
    """
    check_labels(body.rows, datasets.get_dataset(database, id), "rows")
    # All callers share one token, so one that sends no etag is known only by its address and its program.
    caller = sha256(f"{request.remote_addr} {request.user_agent}".encode()).hexdigest()[:16]
    return review.decide(database, id, body.rows, caller)


@routes.get("/<id>/more", errors=[409])
def get_more_job(database: Database, id: str) -> MoreJob:
    """Get the body of a job that would write more rows like those kept"""
    read, spec_of = partial(review.first_rows, database, id), partial(jobs.get_spec, database)
    return MoreJob.model_validate(more_like_kept(datasets.get_dataset(database, id), read, spec_of))
