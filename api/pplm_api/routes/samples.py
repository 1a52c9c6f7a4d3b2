"""A job's samples, page by page or as a file."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Literal

from flask import Blueprint, Response
from pydantic import BaseModel, Field

from pplm.datasets.export.downloads import dataset_file, outgoing_rows, reviewed_samples
from pplm.datasets.export.formats import EMBEDDING_SCHEMA, FORMATS, SAMPLE_COLUMNS, jsonl_of, with_scores
from pplm.datasets.export.training_formats import checked_pair, preference_pairs, sft_of_samples
from pplm.errors import Conflict, invalid, quoted, suggest
from pplm.jobs.registry import kind_of
from pplm.spec import limits
from pplm.spec.datasets.dataset import Dataset, DatasetRow
from pplm.spec.datasets.filters import ExportFilter, SampleFilter
from pplm.spec.job import Job
from pplm.spec.parsing import parse
from pplm.spec.sample import Sample
from pplm.store.queue import jobs
from pplm.store.results import datasets, samples
from pplm.store.results.sample_search import find_samples, read_matching
from pplm_api.operations import Operation, Query, query_string, reply
from pplm_api.routes.datasets import origins, reader
from pplm_api.routes.downloads import DownloadQuery, send
from pplm_api.services import services

blueprint = Blueprint("samples", __name__, url_prefix="/v1/jobs/<id>")


class SamplesQuery(SampleFilter, Query):
    limit: int = Field(default=100, ge=1, le=limits.PAGE)
    after: int = Field(default=0, ge=0, lt=2**31, description="The `next` of the page before.")


class SamplePage(BaseModel):
    items: list[Sample]
    next: str = Field(description="Where to go on from, even after an empty page.")
    done: bool = Field(description="No more will come, unless the job is resumed.")
    total: int = Field(description="The samples stored so far that match.")


class ExportQuery(SampleFilter, DownloadQuery):
    format: Literal["jsonl", "csv", "parquet", "sft", "preference"] = Field(
        default="jsonl", description="`sft` and `preference` are JSONL for TRL."
    )
    partial: bool = Field(default=False, description="Export what there is of a job that has not succeeded.")
    chosen: str | None = Field(default=None, description="For `preference`, the condition whose samples are better.")
    rejected: str | None = Field(default=None, description="For `preference`, the condition to pair them with.")
    reviewed: bool = Field(default=True, description="Of a `synthesize` job: false leaves out its dataset's review.")


@blueprint.get("/samples")
@Operation(SamplePage, query=SamplesQuery, errors=[409])
def list_samples(id: str) -> Response:
    """Read samples, by default in the order they were stored

    With no `sort`, a reader that follows `next` while the job runs sees every matching sample once.
    """
    query = parse(SamplesQuery, query_string())
    found = find_samples(services().database, id, query, query.after, query.limit)
    return reply(SamplePage(items=found.items, next=str(found.next), done=found.done, total=found.total))


@blueprint.get("/export")
@Operation([form.media_type for form in FORMATS.values()], query=ExportQuery, errors=[409, 429])
def export_samples(id: str) -> Response:
    """Download the samples, or those that match, by default in index order"""
    query, database = parse(ExportQuery, query_string()), services().database
    job = jobs.get_job(database, id)
    samples.refuse_without_samples(job.kind)
    if job.status != "succeeded" and not query.partial:
        raise Conflict(
            f"The job's status is {job.status}, with {job.progress.done:,} of {job.progress.total:,} samples. "
            "Let it succeed, or add partial=true.",
            "job_not_succeeded",
        )
    if query.format != "preference" and (query.chosen or query.rejected):
        raise invalid("chosen" if query.chosen else "rejected", "is for format=preference. Add that, or remove it.")
    dataset = datasets.dataset_of_samples(database, job.id) if kind_of(job.kind).output == "dataset" else None
    if dataset and query.format != "preference":
        pieces = _of_dataset(job, dataset, query)
    elif query.format in FORMATS:
        pieces = _whole_samples(job, read_matching(database, job.id, query, job.progress.done), query.format)
    else:
        pieces = _for_training(job, query)
    return send(pieces, query.format, job.id, query)


def _whole_samples(job: Job, pages: Iterable[Sequence[Sample]], form: str) -> Iterator[bytes]:
    embeds = kind_of(job.kind).output == "embeddings"
    schema = EMBEDDING_SCHEMA if embeds else with_scores(SAMPLE_COLUMNS, job.resolved.get("attributes", ()))
    return FORMATS[form].write(pages, schema)


def _of_dataset(job: Job, dataset: Dataset, query: ExportQuery) -> Iterator[bytes]:
    """The samples of a job that made its own dataset are that dataset's rows, so they leave as those do."""
    database, wanted = services().database, ExportFilter(reviewed=query.reviewed)
    if query.format in FORMATS and not query.reviewed:
        return _whole_samples(job, read_matching(database, job.id, query, job.progress.done), query.format)
    if query.condition and query.condition not in dataset.labels:
        raise invalid(
            "condition", f"{quoted(query.condition)} is no label here. {suggest(query.condition, dataset.labels)}"
        )
    pages = read_matching(database, job.id, query.model_copy(update={"condition": None}), job.progress.done)
    read = reader(dataset, wanted.model_copy(update={"label": query.condition}))
    if query.format in FORMATS:
        rows = outgoing_rows(dataset, read, origins(dataset), None)
        return _whole_samples(job, reviewed_samples(pages, rows), query.format)

    def matching(split: str | None) -> Iterator[list[DatasetRow]]:
        indexes = {sample.index for page in pages for sample in page}
        return ([row for row in page if row.index in indexes] for page in read(split))

    return dataset_file(dataset, "sft", None, matching, origins=origins(dataset))


def _for_training(job: Job, query: ExportQuery) -> Iterator[bytes]:
    """The filter picks the samples to learn from, which by default are the accepted ones."""
    if kind_of(job.kind).output == "embeddings":
        raise invalid("format", "is for texts, and this job makes embeddings. Choose jsonl, csv or parquet.")
    database, wanted = services().database, query.model_copy(update={"accepted": query.accepted is not False})
    spec = jobs.get_inputs(database, job.id)[0] if job.kind == "generate" else None
    if query.format == "sft":
        return jsonl_of(sft_of_samples(read_matching(database, job.id, wanted, job.progress.done), spec))
    spec, chosen, rejected = checked_pair(spec, query.chosen, query.rejected)
    if query.condition not in (None, chosen):
        raise invalid("condition", "does not go with chosen and rejected. Remove it.")
    pages = read_matching(database, job.id, wanted.model_copy(update={"condition": chosen}), job.progress.done)
    return jsonl_of(preference_pairs(pages, spec, chosen, rejected, partial(samples.read_by_index, database, job.id)))
