"""A job's samples, page by page or as a file."""

from typing import Literal

from flask import Blueprint, Response
from pydantic import BaseModel, Field

from pplm.datasets.export import EMBEDDING_SCHEMA, FORMATS, SAMPLE_COLUMNS, with_scores
from pplm.errors import Conflict
from pplm.kinds.registry import kind_of
from pplm.spec import limits
from pplm.spec.parsing import parse
from pplm.spec.sample import Sample
from pplm.store.queue import jobs
from pplm.store.results import samples
from pplm_api.operations import Operation, Query, download, query_string, reply
from pplm_api.services import services

blueprint = Blueprint("samples", __name__, url_prefix="/v1/jobs/<id>")


class SamplesQuery(Query):
    limit: int = Field(default=100, ge=1, le=limits.PAGE)
    after: int = Field(default=0, ge=0, lt=2**31, description="The `next` of the page before.")


class SamplePage(BaseModel):
    items: list[Sample]
    next: str = Field(description="Where to go on from, even after an empty page.")
    done: bool = Field(description="No more will come, unless the job is resumed.")


class ExportQuery(Query):
    format: Literal["jsonl", "csv", "parquet"] = "jsonl"
    partial: bool = Field(default=False, description="Export what there is of a job that has not succeeded.")


@blueprint.get("/samples")
@Operation(SamplePage, query=SamplesQuery, errors=[409])
def list_samples(id: str) -> Response:
    """Read samples in the order they were stored

    A reader that follows `next` while the job runs sees every sample once.
    """
    query = parse(SamplesQuery, query_string())
    items, cursor, done = samples.read_committed(services().database, id, query.after, query.limit)
    return reply(SamplePage(items=items, next=str(cursor), done=done))


@blueprint.get("/export")
@Operation([form.media_type for form in FORMATS.values()], query=ExportQuery, errors=[409, 429])
def export_samples(id: str) -> Response:
    """Download the samples in index order"""
    query, database = parse(ExportQuery, query_string()), services().database
    job = jobs.get_job(database, id)
    samples.refuse_without_samples(job.kind)
    if job.status != "succeeded" and not query.partial:
        raise Conflict(
            f"The job's status is {job.status}, with {job.progress.done:,} of {job.progress.total:,} samples. "
            "Let it succeed, or add partial=true.",
            "job_not_succeeded",
        )
    form = FORMATS[query.format]
    pages = samples.read_in_order(database, id, job.progress.done)
    embeds = kind_of(job.kind).output == "embeddings"
    schema = EMBEDDING_SCHEMA if embeds else with_scores(SAMPLE_COLUMNS, job.resolved.get("attributes", ()))
    return download(form.write(pages, schema), form.media_type, f"{job.id}.{query.format}")
