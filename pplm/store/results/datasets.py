"""Storing what a build makes, and reading datasets. Each write raises LeaseLost if the build's lease has gone."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any
from uuid import uuid4

from sqlalchemy import Connection, Row, delete, insert, select

from pplm.errors import NotFound, quoted
from pplm.jobs.registry import kind_of
from pplm.spec.datasets.dataset import Dataset, DatasetRow, DatasetSummary
from pplm.spec.datasets.filters import ListFilter, search_key
from pplm.store.database import Database, now
from pplm.store.paging import newest_first
from pplm.store.queue.leases import Lease, holding, settling
from pplm.store.queue.transitions import JobRow, end_job, find_job
from pplm.store.results.blobs import Blob, read_blob, replace_blobs, whole_blob
from pplm.store.tables import checkpoints, dataset_rows, datasets, job_sources, jobs

_DATASETS = select(datasets, jobs.c.id.label("job"), jobs.c.metadata).join(jobs)
_NAME = datasets.c.about["name"].as_string()


def write_rows(
    database: Database,
    lease: Lease,
    ids: Sequence[int],
    rows: Sequence[DatasetRow],
    doubts: Sequence[tuple[float, str | None]],
) -> None:
    """Store the next rows, each with its doubt and suggested label. What an earlier attempt left from there on goes."""
    values = [
        {
            **{"number": row_id, "split": row.split, "label": row.label, "doubt": doubt, "suggested": suggested},
            **{"perplexity": row.scores.perplexity, "length": len(row.text)},
            **{"folded": search_key(row.text), "content": row.model_dump_json()},
        }
        for row_id, row, (doubt, suggested) in zip(ids, rows, doubts, strict=True)
    ]
    with holding(database, lease) as (connection, job):
        left = dataset_rows.c.job_number == job.number, dataset_rows.c.number >= ids[0]
        connection.execute(delete(dataset_rows).where(*left))
        connection.execute(insert(dataset_rows).values(job_number=job.number), values)


def complete_dataset(
    database: Database, lease: Lease, about: Mapping[str, Any], embeddings: Blob | None = None
) -> None:
    """Make the dataset whose rows have been written, and end its job. about: its fields that are not this table's."""
    with settling(database, lease, "done") as (connection, job):
        replace_blobs(connection, job.number, embeddings)
        insert_dataset(connection, job, about)


def insert_dataset(connection: Connection, job: JobRow, about: Mapping[str, Any]) -> None:
    warnings = list(dict.fromkeys([*job.warnings, *about["warnings"]]))
    row = {"job_number": job.number, "id": uuid4().hex, "about": {**about, "warnings": warnings}}
    connection.execute(insert(datasets).values(**row, created_at=now(connection)))
    connection.execute(delete(checkpoints).where(checkpoints.c.job_number == job.number))
    result = {"dataset": row["id"], "report": about["report"]}
    done = job.done if kind_of(job.kind).stores_samples else job.total
    end_job(connection, job, "succeeded", result=result, warnings=warnings, done=done)


def get_dataset(database: Database, dataset_id: str) -> Dataset:
    with database.read() as connection:
        return _view(find_dataset(connection, dataset_id))


def read_embeddings(database: Database, job_id: str) -> bytes:
    """Those of a `label` job's texts."""
    with database.read() as connection:
        blob = whole_blob(connection, find_job(connection, job_id).number)
    return read_blob(database, blob)


def dataset_of_samples(database: Database, job_id: str) -> Dataset | None:
    """The dataset that a job made of its own samples, or if that has been deleted, its newest version."""
    its_own = jobs.c.id == job_id
    versions = datasets.c.job_number.in_(select(job_sources.c.job_number).where(job_sources.c.source_id == job_id))
    with database.read() as connection:
        query = _DATASETS.where(its_own | versions).order_by(its_own.desc(), datasets.c.job_number.desc())
        row = connection.execute(query.limit(1)).first()
    return _view(row) if row else None


def list_datasets(
    database: Database, limit: int, after: int | None, wanted: ListFilter | None = None
) -> tuple[list[DatasetSummary], str | None]:
    wanted = wanted or ListFilter()
    query = _DATASETS if wanted.name is None else _DATASETS.where(wanted.name == _NAME)

    def matches(row: Row[Any]) -> bool:
        dataset = _view(row)
        return wanted.kind in (None, dataset.kind) and wanted.matches(dataset.name, dataset.metadata)

    with database.read() as connection:
        rows, cursor = newest_first(connection, query, datasets.c.job_number, limit, after, matches)
    return list(map(_view, rows)), cursor


def datasets_named(database: Database, name: str) -> Iterator[Dataset]:
    """Newest first."""
    with database.read() as connection:
        rows = connection.execute(_DATASETS.where(name == _NAME).order_by(datasets.c.job_number.desc())).all()
    return map(_view, rows)


def find_dataset(connection: Connection, dataset_id: str, lock: bool = False) -> Row[Any]:
    query = _DATASETS.where(datasets.c.id == dataset_id)
    query = query.with_for_update(of=datasets) if lock else query
    row = connection.execute(query).first() if dataset_id.isalnum() else None
    if row is None:
        raise NotFound(f"There is no dataset {quoted(dataset_id)}. GET /v1/datasets lists them.")
    return row


def _view(row: Row[Any]) -> Dataset:
    return Dataset.model_validate({**row._mapping, **row.about})
