"""Datasets, which jobs of kind `build_dataset`, `synthesize` and `revise_dataset` make."""

from functools import partial
from typing import Literal

from flask import Blueprint, Response
from pydantic import BaseModel, Field

from pplm.datasets.export.downloads import Read, dataset_file
from pplm.datasets.export.formats import FORMATS
from pplm.datasets.export.origins import Origins
from pplm.spec.datasets.dataset import Dataset, DatasetSummary
from pplm.spec.datasets.filters import ExportFilter
from pplm.spec.parsing import parse
from pplm.store.queue import jobs
from pplm.store.results import datasets, review, revisions, samples
from pplm_api.operations import Operation, PageQuery, Query, query_string, reply
from pplm_api.routes.downloads import ZIP, DownloadQuery, send
from pplm_api.services import services

blueprint = Blueprint("datasets", __name__, url_prefix="/v1/datasets")


class DatasetPage(BaseModel):
    items: list[DatasetSummary]
    next: str | None


class RowsQuery(ExportFilter, DownloadQuery):
    format: Literal["jsonl", "csv", "parquet", "hf", "sft"] = Field(
        default="jsonl", description="`hf` is a zipped folder, and `sft` is JSONL of the training split for TRL."
    )


class DeleteQuery(Query):
    force: bool = Field(default=False, description="Even if it has decisions that its later versions lack.")


@blueprint.get("")
@Operation(DatasetPage, query=PageQuery)
def list_datasets() -> Response:
    """List datasets, newest first"""
    query = parse(PageQuery, query_string())
    items, cursor = datasets.list_datasets(services().database, query.limit, query.after)
    return reply(DatasetPage(items=items, next=cursor))


@blueprint.get("/<id>")
@Operation(Dataset)
def get_dataset(id: str) -> Response:
    """Get a dataset's counts, settings, sources and report"""
    return reply(datasets.get_dataset(services().database, id))


@blueprint.get("/<id>/export")
@Operation([*(form.media_type for form in FORMATS.values()), ZIP], query=RowsQuery, errors=[429])
def export_dataset(id: str) -> Response:
    """Download a dataset's rows as its review has them, or those that match"""
    query, database = parse(RowsQuery, query_string()), services().database
    dataset, counts = datasets.get_dataset(database, id), review.count_decisions(database, id)
    pieces = dataset_file(dataset, query.format, query.split, reader(dataset, query), query, counts, origins(dataset))
    return send(pieces, query.format, f"{id}-{query.split}" if query.split else id, query)


@blueprint.delete("/<id>")
@Operation(status=204, query=DeleteQuery, errors=[409])
def delete_dataset(id: str) -> Response:
    """Delete a dataset with its review, and keep its jobs and its other versions"""
    revisions.delete_dataset(services().database, id, parse(DeleteQuery, query_string()).force)
    return Response(status=204)


def reader(dataset: Dataset, wanted: ExportFilter) -> Read:
    database = services().database
    return lambda split: review.read_rows(database, dataset.id, wanted.model_copy(update={"split": split}))


def origins(dataset: Dataset) -> Origins:
    database = services().database
    return Origins(dataset, lambda job: jobs.get_inputs(database, job)[0], partial(samples.read_by_index, database))
