"""Datasets, which jobs of kind `build_dataset` and `synthesize` make."""

from functools import partial
from typing import Literal

from flask import Blueprint, Response
from pydantic import BaseModel, Field

from pplm.datasets.downloads import dataset_file
from pplm.datasets.export import FORMATS
from pplm.kinds.dataset import Dataset, DatasetSummary
from pplm.spec.parsing import parse
from pplm.store.results import datasets
from pplm_api.operations import Operation, PageQuery, Query, download, query_string, reply
from pplm_api.services import services

blueprint = Blueprint("datasets", __name__, url_prefix="/v1/datasets")
_ZIP = "application/zip"


class DatasetPage(BaseModel):
    items: list[DatasetSummary]
    next: str | None


class RowsQuery(Query):
    format: Literal["jsonl", "csv", "parquet", "hf"] = Field(default="jsonl", description="`hf` is a zipped folder.")
    split: str | None = Field(default=None, description="By default all of them.")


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
@Operation([*(form.media_type for form in FORMATS.values()), _ZIP], query=RowsQuery, errors=[429])
def export_dataset(id: str) -> Response:
    """Download a dataset's rows"""
    query, dataset = parse(RowsQuery, query_string()), datasets.get_dataset(services().database, id)
    pieces = dataset_file(dataset, query.format, query.split, partial(datasets.read_rows, services().database, id))
    stem = f"{id}-{query.split}" if query.split else id
    if query.format == "hf":
        return download(pieces, _ZIP, f"{stem}.zip")
    return download(pieces, FORMATS[query.format].media_type, f"{stem}.{query.format}")


@blueprint.delete("/<id>")
@Operation(status=204)
def delete_dataset(id: str) -> Response:
    """Delete a dataset and keep its jobs"""
    datasets.delete_dataset(services().database, id)
    return Response(status=204)
