"""A job's samples, or a dataset's rows, as a file."""

from collections.abc import Iterator
from functools import partial
from typing import Literal

from flask import Response
from pydantic import Field

from pplm.datasets.export.downloads import Read, dataset_file, outgoing_rows, reviewed_samples
from pplm.datasets.export.formats import (
    EMBEDDING_SCHEMA,
    FORMATS,
    REASONING_COLUMN,
    SAMPLE_COLUMNS,
    Pages,
    jsonl_of,
    with_scores,
)
from pplm.datasets.export.origins import Origins
from pplm.datasets.export.training_formats import check_pair, preference_pairs, sft_of_samples
from pplm.datasets.sources import Source
from pplm.errors import Conflict, invalid
from pplm.jobs.registry import kind_of
from pplm.spec.datasets.dataset import Dataset, DatasetRow
from pplm.spec.datasets.filters import ExportFilter, SampleFilter, check_among
from pplm.spec.job import Job
from pplm.store.database import Database
from pplm.store.deployment import StoredDeployment
from pplm.store.queue import jobs
from pplm.store.results import datasets, review, samples
from pplm.store.results.sample_search import read_matching
from pplm_api.operations import Routes
from pplm_api.routes.downloads import ZIP, DownloadQuery, send

routes = Routes("exports", "/v1")
_MEDIA_TYPES = [form.media_type for form in FORMATS.values()]


class RowsQuery(ExportFilter, DownloadQuery):
    format: Literal["jsonl", "csv", "parquet", "hf", "classifier", "sft"] = Field(
        default="jsonl", description="`hf` and `classifier` are zipped folders. `sft` is JSONL for TRL."
    )


class ExportQuery(SampleFilter, DownloadQuery):
    format: Literal["jsonl", "csv", "parquet", "sft", "preference"] = Field(
        default="jsonl", description="`sft` and `preference` are JSONL for TRL."
    )
    partial: bool = Field(default=False, description="Export what there is of a job that has not succeeded.")
    chosen: str | None = Field(default=None, description="For `preference`, the condition whose samples are better.")
    rejected: str | None = Field(default=None, description="For `preference`, the condition to pair them with.")
    reviewed: bool = Field(default=True, description="Of a `synthesize` job: false leaves out its dataset's review.")


@routes.get("/datasets/<id>/export", returns=[*_MEDIA_TYPES, ZIP], errors=[409, 429])
def export_dataset(database: Database, id: str, query: RowsQuery) -> Response:
    """Download a dataset's rows as its review has them, or those that match"""
    dataset, counts = datasets.get_dataset(database, id), review.count_decisions(database, id)
    read, origins = _reader(database, dataset, query), _origins(database, dataset)
    embeddings = partial(datasets.read_embeddings, database)
    pieces = dataset_file(dataset, query.format, query.split, read, query, counts, origins, embeddings)
    return send(pieces, query.format, f"{id}-{query.split}" if query.split else id, query)


@routes.get("/jobs/<id>/export", returns=_MEDIA_TYPES, errors=[409, 429])
def export_samples(database: Database, id: str, query: ExportQuery) -> Response:
    """Download the samples, or those that match, by default in index order"""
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
    output = kind_of(job.kind).output
    dataset = datasets.dataset_of_samples(database, job.id) if output == "dataset" else None
    if dataset and (query.format == "sft" or (query.format in FORMATS and query.reviewed)):
        pieces = _as_rows(database, job, dataset, query)
    elif query.format in FORMATS:
        pieces = _whole_samples(job, read_matching(database, job.id, query, job.progress.done), query.format)
    elif output == "embeddings":
        raise invalid("format", "is for texts, and this job makes embeddings. Choose jsonl, csv or parquet.")
    else:
        pieces = _for_training(database, job, query)
    return send(pieces, query.format, job.id, query)


def _whole_samples(job: Job, pages: Pages, form: str) -> Iterator[bytes]:
    embeds = kind_of(job.kind).output == "embeddings"
    columns = SAMPLE_COLUMNS | (REASONING_COLUMN if job.resolved.get("thinks") else {})
    schema = EMBEDDING_SCHEMA if embeds else with_scores(columns, job.resolved.get("attributes", ()))
    return FORMATS[form].write(pages, schema)


def _as_rows(database: Database, job: Job, dataset: Dataset, query: ExportQuery) -> Iterator[bytes]:
    """The samples of a job that made its own dataset are that dataset's rows, so they leave as those do."""
    check_among("condition", query.condition, dataset.labels, "label of this dataset")
    pages = read_matching(database, job.id, query.model_copy(update={"condition": None}), job.progress.done)
    every, origins = (
        _reader(database, dataset, ExportFilter(reviewed=query.reviewed, label=query.condition)),
        _origins(database, dataset),
    )

    def read(split: str | None) -> Iterator[list[DatasetRow]]:
        return ([row for row in page if row.job == job.id] for page in every(split))

    if query.format in FORMATS:
        return _whole_samples(job, reviewed_samples(pages, outgoing_rows(dataset, read, origins, None)), query.format)

    def matching(split: str | None) -> Iterator[list[DatasetRow]]:
        indexes = {sample.index for page in pages for sample in page}
        return ([row for row in page if row.index in indexes] for page in read(split))

    return dataset_file(dataset, "sft", None, matching, origins=origins)


def _for_training(database: Database, job: Job, query: ExportQuery) -> Iterator[bytes]:
    """The filter picks the samples to learn from, which by default are the accepted ones."""
    wanted = query.model_copy(update={"accepted": query.accepted is not False})
    source = Source(job.id, jobs.get_inputs(database, job.id)[0]) if job.kind == "generate" else None
    if query.format == "sft":
        return jsonl_of(sft_of_samples(read_matching(database, job.id, wanted, job.progress.done), source))
    if source is None:
        raise invalid("format", "is for a generate job, whose conditions share their prompts. Choose another.")
    chosen, rejected = query.chosen or "", query.rejected or ""
    check_pair(source, chosen, rejected)
    if query.condition not in (None, chosen):
        raise invalid("condition", "does not go with chosen and rejected. Remove it.")
    pages = read_matching(database, job.id, wanted.model_copy(update={"condition": chosen}), job.progress.done)
    return jsonl_of(preference_pairs(pages, source, chosen, rejected, partial(samples.read_by_index, database, job.id)))


def _reader(database: Database, dataset: Dataset, wanted: ExportFilter) -> Read:
    return lambda split: review.read_rows(database, dataset.id, wanted.model_copy(update={"split": split}))


def _origins(database: Database, dataset: Dataset) -> Origins:
    return Origins(dataset, StoredDeployment(database, None))
