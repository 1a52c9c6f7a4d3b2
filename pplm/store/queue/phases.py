"""Completing each of a job's three phases. Each raises LeaseLost, and stores nothing, if the lease has gone."""

from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any

from sqlalchemy import Connection, delete, exists, func, insert, select

from pplm.jobs.kind import Accepted
from pplm.jobs.registry import kind_of
from pplm.spec.attributes.base import Definition
from pplm.spec.job import Phase
from pplm.spec.resolved import Resolved
from pplm.spec.sample import Sample
from pplm.store import tables
from pplm.store.database import Database, now
from pplm.store.queue.jobs import insert_job, job_values
from pplm.store.queue.leases import Lease, holding, settling
from pplm.store.queue.sources import add_sources
from pplm.store.queue.transitions import JobRow, add_chunks, end_job, update_job
from pplm.store.results.attributes import add_version
from pplm.store.results.blobs import Blob, replace_blobs
from pplm.store.results.models import add_model
from pplm.store.results.samples import sample_row
from pplm.store.tables import checkpoints, chunks, job_sources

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
        if not plan:
            _add_steps(connection, job, "finish", [[]])
        resolved = {**job.resolved, **pinned}
        warnings = [*job.warnings, *warnings]
        update_job(
            connection, job, device_type=pinned.get("device"), resolved=resolved, warnings=warnings, served_at=None
        )


def add_samples(
    database: Database, lease: Lease, samples: Sequence[Sample], seconds: float, warnings: Sequence[str] = ()
) -> None:
    """Store some of a chunk's samples before its end. Those that an earlier attempt stored stay as they are."""
    rows = list(map(sample_row, samples))
    with holding(database, lease) as (connection, job):
        _add_progress(connection, job, _unstored(connection, job, rows), 0, seconds, warnings)


def show_progress(
    database: Database, lease: Lease, done: int, curve: Sequence[Mapping[str, float]], seconds_left: float
) -> None:
    """Store a training's progress. It stands still, and never goes back, while a slice that was lost is done again."""
    with holding(database, lease) as (connection, job):
        if done >= job.done:
            update_job(connection, job, done=done, curve=curve)
        update_job(connection, job, expected_at=now(connection) + timedelta(seconds=seconds_left))


def complete_chunk(
    database: Database,
    lease: Lease,
    samples: Sequence[Sample],
    seconds: float,
    warnings: Sequence[str] = (),
    checkpoint: bytes | None = None,
    blob: Blob | None = None,
    units: int = 0,
    more: Sequence[Any] = (),
    calls_finish: bool = False,
) -> None:
    """Store what a chunk has made and is not stored yet, mark it done, and add the steps that follow, together.

    more: the ranges of further chunks. calls_finish: whether Finish is due beside the chunks that are not done.
    """
    rows = list(map(sample_row, samples))
    with settling(database, lease, "done") as (connection, job):
        if checkpoint is not None:
            connection.execute(insert(checkpoints).values(job_number=job.number, chunk=lease.chunk, content=checkpoint))
        if blob:
            replace_blobs(connection, job.number, blob)
        _add_progress(connection, job, _unstored(connection, job, rows), units, seconds, warnings)
        undone = exists().where(chunks.c.job_number == job.number, chunks.c.state.in_(("pending", "leased")))
        if more:
            _add_steps(connection, job, "work", more)
        elif not connection.scalar(select(undone.where(chunks.c.phase == "finish") if calls_finish else undone)):
            _add_steps(connection, job, "finish", [[]])
            update_job(connection, job, served_at=None)


def postpone(database: Database, lease: Lease, top_ups: Sequence[Accepted], model: str | None) -> None:
    """Put a build's step back and submit its top-ups, together. model: that the next worker must serve."""
    values = list(map(job_values, top_ups))
    with settling(database, lease, "pending") as (connection, job):
        rows = [insert_job(connection, own | {"priority": job.priority}, inputs) for own, inputs in values]
        if rows:
            latest = select(func.max(job_sources.c.round)).where(job_sources.c.job_number == job.number)
            add_sources(connection, job.number, [row.id for row in rows], connection.execute(latest).scalar_one() + 1)
            update_job(connection, job, total=job.total + sum(row.total for row in rows), retries=0)
        update_job(connection, job, model=model)


def complete_job(database: Database, lease: Lease, result: Mapping[str, Any], warnings: Sequence[str] = ()) -> None:
    with settling(database, lease, "done") as (connection, job):
        _succeed(connection, job, result, warnings)


def complete_attribute(
    database: Database,
    lease: Lease,
    metrics: Mapping[str, Any],
    warnings: Sequence[str],
    name: str,
    definition: Definition,
) -> None:
    """Store the attribute and end the job together, so that a job makes exactly one version."""
    with settling(database, lease, "done") as (connection, job):
        version = add_version(connection, name, definition, metrics)
        _succeed(connection, job, {"attribute": name, "version": version, **metrics}, warnings)


def complete_generator(
    database: Database,
    lease: Lease,
    metrics: Mapping[str, Any],
    warnings: Sequence[str],
    name: str,
    weights: Blob,
    facts: Mapping[str, Any],
) -> None:
    """Store the model and end the job together, likewise."""
    with settling(database, lease, "done") as (connection, job):
        replace_blobs(connection, job.number, weights)
        _succeed(
            connection,
            job,
            {"model": name, **add_model(connection, name, weights, facts, metrics), **metrics},
            warnings,
        )


def _succeed(connection: Connection, job: JobRow, result: Mapping[str, Any], warnings: Sequence[str]) -> None:
    replace_blobs(connection, job.number, None)
    connection.execute(delete(checkpoints).where(checkpoints.c.job_number == job.number))
    done = job.done if kind_of(job.kind).has_chunks else job.total
    end_job(connection, job, "succeeded", result=result, done=done, warnings=[*job.warnings, *warnings])


def _unstored(connection: Connection, job: JobRow, rows: Sequence[Mapping[str, Any]]) -> list[Mapping[str, Any]]:
    column, stored = tables.samples.c, set[int]()
    for start in range(0, len(rows), _INDEXES_A_STATEMENT):
        indexes = [row["index"] for row in rows[start : start + _INDEXES_A_STATEMENT]]
        query = select(column["index"]).where(column.job_number == job.number, column["index"].in_(indexes))
        stored.update(connection.scalars(query))
    return [row for row in rows if row["index"] not in stored]


def _add_progress(
    connection: Connection,
    job: JobRow,
    rows: Sequence[Mapping[str, Any]],
    units: int,
    seconds: float,
    warnings: Sequence[str],
) -> None:
    """Store samples, count them and so many other units as done, and estimate the job's end from its pace so far."""
    # Numbered under the job's lock. A database's own ids are not in commit order, so a reader would skip some.
    if numbered := [{**row, "job_number": job.number, "sequence": at} for at, row in enumerate(rows, job.done + 1)]:
        connection.execute(insert(tables.samples), numbered)
    done, work_seconds = job.done + len(rows) + units, job.work_seconds + seconds
    values = {"done": done, "work_seconds": work_seconds, "warnings": list(dict.fromkeys([*job.warnings, *warnings]))}
    if done > job.done:
        leased = select(func.count()).where(chunks.c.job_number == job.number, chunks.c.state == "leased")
        workers = 1 + connection.execute(leased).scalar_one()
        values["expected_at"] = now(connection) + timedelta(seconds=(job.total - done) * work_seconds / done / workers)
    update_job(connection, job, tokens=job.tokens + sum(len(row["token_ids"]) for row in rows), **values)


def _add_steps(connection: Connection, job: JobRow, phase: Phase, ranges: Sequence[Any]) -> None:
    last = select(func.max(chunks.c.number)).where(chunks.c.job_number == job.number)
    add_chunks(connection, job.number, phase, connection.execute(last).scalar_one() + 1, ranges)
