"""Storing what a build makes, and reading datasets. Each write raises LeaseLost if the build's lease has gone."""

import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any
from uuid import uuid4

from sqlalchemy import Connection, Row, delete, insert, select

from pplm.errors import NotFound, quoted
from pplm.kinds.dataset import Dataset, DatasetRow, DatasetSummary
from pplm.kinds.registry import kind_of
from pplm.store.database import Database, now
from pplm.store.paging import newest_first
from pplm.store.queue.jobs import Accepted, insert_job, job_values
from pplm.store.queue.leases import Lease, holding, settling
from pplm.store.queue.sources import add_sources
from pplm.store.queue.transitions import end_job, update_job
from pplm.store.tables import checkpoints, dataset_parts, datasets, job_sources, jobs

_DATASETS = select(datasets, jobs.c.id.label("job")).join(jobs)


def start_top_up(database: Database, lease: Lease, top_ups: Sequence[Accepted], top_up_round: int) -> None:
    """Submit the jobs and put the build's step back, together. It runs again when they have ended."""
    values = list(map(job_values, top_ups))
    with settling(database, lease, "pending") as (connection, job):
        rows = [insert_job(connection, *each) for each in values]
        add_sources(connection, job.number, [row.id for row in rows], top_up_round)
        update_job(connection, job, total=job.total + sum(row.total for row in rows), retries=0)


def write_part(database: Database, lease: Lease, number: int, rows: Sequence[DatasetRow]) -> None:
    """Store some rows of one split. Whatever an earlier attempt left from this number on goes."""
    content = zlib.compress("\n".join(row.model_dump_json() for row in rows).encode(), 1)
    of_job = dataset_parts.c.job_number == lease.job_number
    with holding(database, lease) as (connection, _):
        connection.execute(delete(dataset_parts).where(of_job, dataset_parts.c.number >= number))
        part = {"number": number, "split": rows[0].split, "content": content}
        connection.execute(insert(dataset_parts).values(job_number=lease.job_number, **part))


def complete_dataset(database: Database, lease: Lease, about: Mapping[str, Any]) -> None:
    """Make the dataset whose parts have been written, and end its job. about: its fields that are not this table's."""
    with settling(database, lease, "done") as (connection, job):
        warnings = [*job.warnings, *about["warnings"]]
        row = {"job_number": job.number, "id": uuid4().hex, "about": {**about, "warnings": warnings}}
        connection.execute(insert(datasets).values(**row, created_at=now(connection)))
        connection.execute(delete(checkpoints).where(checkpoints.c.job_number == job.number))
        result = {"dataset": row["id"], "report": about["report"]}
        done = job.total if kind_of(job.kind).reads_jobs else job.done
        end_job(connection, job, "succeeded", result=result, warnings=warnings, done=done)


def get_dataset(database: Database, dataset_id: str) -> Dataset:
    with database.read() as connection:
        return _view(_find(connection, dataset_id))


def list_datasets(database: Database, limit: int, after: int | None) -> tuple[list[DatasetSummary], str | None]:
    with database.read() as connection:
        rows, cursor = newest_first(connection, _DATASETS, datasets.c.job_number, limit, after)
    return list(map(_view, rows)), cursor


def read_rows(database: Database, dataset_id: str, split: str | None) -> Iterator[list[DatasetRow]]:
    """A dataset's rows in pages. Each page is a transaction, so a slow reader holds none."""
    number = -1
    while True:
        with database.read() as connection:
            query = select(dataset_parts).where(dataset_parts.c.job_number == _find(connection, dataset_id).job_number)
            query = query.where(dataset_parts.c.split == split) if split else query
            later = query.where(dataset_parts.c.number > number).order_by(dataset_parts.c.number)
            part = connection.execute(later.limit(1)).first()
        if part is None:
            return
        number = part.number
        yield list(map(DatasetRow.model_validate_json, zlib.decompress(part.content).split(b"\n")))


def delete_dataset(database: Database, dataset_id: str) -> None:
    """Delete a dataset. Its jobs stay, and can then be deleted."""
    with database.write() as connection:
        number = _find(connection, dataset_id).job_number
        for table in (datasets, dataset_parts, job_sources):
            connection.execute(delete(table).where(table.c.job_number == number))


def _find(connection: Connection, dataset_id: str) -> Row[Any]:
    row = connection.execute(_DATASETS.where(datasets.c.id == dataset_id)).first() if dataset_id.isalnum() else None
    if row is None:
        raise NotFound(f"There is no dataset {quoted(dataset_id)}. GET /v1/datasets lists them.")
    return row


def _view(row: Row[Any]) -> Dataset:
    return Dataset.model_validate({**row._mapping, **row.about})
