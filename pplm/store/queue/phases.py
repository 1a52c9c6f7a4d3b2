"""Completing each of a job's three phases. Each raises LeaseLost, and stores nothing, if the lease has gone."""

from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any

from sqlalchemy import Connection, delete, exists, func, insert, select

from pplm.spec.attributes.head import HeadDefinition
from pplm.spec.resolved import Resolved
from pplm.spec.sample import Sample
from pplm.store import tables
from pplm.store.database import Database, now
from pplm.store.queue.leases import Lease, holding, settling
from pplm.store.queue.transitions import JobRow, add_chunks, end_job, update_job
from pplm.store.results.attributes import add_version
from pplm.store.results.blobs import Blob, replace_blobs
from pplm.store.results.samples import sample_row
from pplm.store.tables import checkpoints, chunks

_INDEXES_A_STATEMENT = 2_000


def complete_prepare(
    database: Database,
    lease: Lease,
    pinned: Resolved,
    plan: Sequence[Any],
    warnings: Sequence[str],
    blob: Blob | None = None,
) -> None:
    """Store what Prepare pinned, and add the chunks.

    plan: each chunk's ranges of sample indexes. blob: what they start from.
    """
    with settling(database, lease, "done") as (connection, job):
        replace_blobs(connection, job.number, blob)
        connection.execute(delete(checkpoints).where(checkpoints.c.job_number == job.number))
        add_chunks(connection, job.number, "work", 1, plan)
        resolved = {**job.resolved, **pinned}
        warnings = [*job.warnings, *warnings]
        update_job(connection, job, device_type=pinned["device"], resolved=resolved, warnings=warnings, served_at=None)


def add_samples(database: Database, lease: Lease, samples: Sequence[Sample], seconds: float) -> None:
    """Store some of a chunk's samples before its end. Those that an earlier attempt stored stay as they are."""
    rows = list(map(sample_row, samples))
    with holding(database, lease) as (connection, job):
        _add_samples(connection, job, _unstored(connection, job, rows), seconds, [])


def complete_chunk(
    database: Database, lease: Lease, samples: Sequence[Sample], seconds: float, warnings: Sequence[str] = ()
) -> None:
    """Store those of a chunk's samples that are not stored yet and mark it done, together."""
    rows = list(map(sample_row, samples))
    with settling(database, lease, "done") as (connection, job):
        _add_samples(connection, job, _unstored(connection, job, rows), seconds, warnings)
        undone = exists().where(chunks.c.job_number == job.number, chunks.c.state.in_(("pending", "leased")))
        if not connection.scalar(select(undone)):
            _add_finish(connection, job)


def _unstored(connection: Connection, job: JobRow, rows: Sequence[Mapping[str, Any]]) -> list[Mapping[str, Any]]:
    column, stored = tables.samples.c, set[int]()
    for start in range(0, len(rows), _INDEXES_A_STATEMENT):
        indexes = [row["index"] for row in rows[start : start + _INDEXES_A_STATEMENT]]
        query = select(column["index"]).where(column.job_number == job.number, column["index"].in_(indexes))
        stored.update(connection.scalars(query))
    return [row for row in rows if row["index"] not in stored]


def complete_checkpoint(database: Database, lease: Lease, content: bytes, count: int, seconds: float) -> None:
    """Store what a chunk has made of so many units, and mark it done, together."""
    with settling(database, lease, "done") as (connection, job):
        connection.execute(insert(checkpoints).values(job_number=job.number, chunk=lease.chunk, content=content))
        _add_progress(connection, job, count, seconds, [])
        if job.done + count == job.total:
            _add_finish(connection, job)


def complete_sequential_chunk(
    database: Database,
    lease: Lease,
    samples: Sequence[Sample],
    checkpoint: bytes,
    is_last: bool,
    seconds: float,
    warnings: Sequence[str],
) -> None:
    """Store a chunk's samples, if it has any, and what the next one starts from, and add the next step, together."""
    rows = list(map(sample_row, samples))
    with settling(database, lease, "done") as (connection, job):
        connection.execute(insert(checkpoints).values(job_number=job.number, chunk=lease.chunk, content=checkpoint))
        _add_samples(connection, job, rows, seconds, warnings)
        if is_last:
            _add_finish(connection, job)
        else:
            add_chunks(connection, job.number, "work", lease.chunk + 1, [[]])


def _add_samples(
    connection: Connection, job: JobRow, rows: Sequence[Mapping[str, Any]], seconds: float, warnings: Sequence[str]
) -> None:
    # Numbered under the job's lock. A database's own ids are not in commit order, so a reader would skip some.
    if numbered := [{**row, "job_number": job.number, "sequence": at} for at, row in enumerate(rows, job.done + 1)]:
        connection.execute(insert(tables.samples), numbered)
    tokens = job.tokens + sum(len(row["token_ids"]) for row in rows)
    _add_progress(connection, job, len(rows), seconds, warnings, tokens=tokens)


def _add_progress(
    connection: Connection, job: JobRow, count: int, seconds: float, warnings: Sequence[str], **values: Any
) -> None:
    """Count so many more units as done, and estimate the job's end from its pace so far."""
    done, work_seconds = job.done + count, job.work_seconds + seconds
    leased = select(func.count()).where(chunks.c.job_number == job.number, chunks.c.state == "leased")
    if done:
        workers = 1 + connection.execute(leased).scalar_one()
        values["expected_at"] = now(connection) + timedelta(seconds=(job.total - done) * work_seconds / done / workers)
    warnings = list(dict.fromkeys([*job.warnings, *warnings]))
    update_job(connection, job, done=done, work_seconds=work_seconds, warnings=warnings, **values)


def _add_finish(connection: Connection, job: JobRow) -> None:
    last = select(func.max(chunks.c.number)).where(chunks.c.job_number == job.number)
    add_chunks(connection, job.number, "finish", connection.execute(last).scalar_one() + 1, [[]])
    update_job(connection, job, served_at=None)


def complete_job(database: Database, lease: Lease, result: Mapping[str, Any], warnings: Sequence[str] = ()) -> None:
    with settling(database, lease, "done") as (connection, job):
        replace_blobs(connection, job.number, None)
        end_job(connection, job, "succeeded", result=result, warnings=[*job.warnings, *warnings])


def complete_classifier(
    database: Database,
    lease: Lease,
    name: str,
    head: HeadDefinition,
    metrics: Mapping[str, Any],
    warnings: Sequence[str],
) -> None:
    """Store the head and end the job together, so that a job makes exactly one version."""
    with settling(database, lease, "done") as (connection, job):
        result = {"attribute": name, "version": add_version(connection, name, head, metrics), **metrics}
        connection.execute(delete(checkpoints).where(checkpoints.c.job_number == job.number))
        end_job(connection, job, "succeeded", result=result, warnings=[*job.warnings, *warnings])
