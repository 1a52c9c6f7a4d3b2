"""Completing each of a job's three phases. Each raises LeaseLost, and stores nothing, if the lease has gone."""

from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any

from sqlalchemy import func, insert, select

from pplm.catalog.definitions import HeadDefinition
from pplm.spec.sample import Sample
from pplm.store import tables
from pplm.store.attributes import add_version
from pplm.store.database import Database, now
from pplm.store.leases import Lease, LeaseLost, settling
from pplm.store.samples import sample_row
from pplm.store.tables import chunks
from pplm.store.transitions import add_chunks, end_job, find_job, update_job


def complete_prepare(
    database: Database, lease: Lease, pinned: Mapping[str, Any], plan: Sequence[Any], warnings: Sequence[str]
) -> None:
    """plan: each chunk's ranges of sample indexes."""
    with settling(database, lease, "done") as (connection, job):
        add_chunks(connection, job.number, "work", 1, plan)
        resolved = {**job.resolved, **pinned}
        update_job(connection, job, device_type=pinned["device"], resolved=resolved, warnings=warnings, served_at=None)


def complete_chunk(
    database: Database, lease: Lease, samples: Sequence[Sample], seconds: float, warnings: Sequence[str] = ()
) -> None:
    """Store a chunk's samples and mark it done, together."""
    rows = [{"job_number": lease.job_number, **sample_row(sample)} for sample in samples]
    with settling(database, lease, "done") as (connection, job):
        # Numbered under the job's lock. A database's own ids are not in commit order, so a reader would skip some.
        connection.execute(
            insert(tables.samples), [{**row, "sequence": at} for at, row in enumerate(rows, job.done + 1)]
        )
        done, work_seconds = job.done + len(rows), job.work_seconds + seconds
        of_job = chunks.c.job_number == job.number
        workers = 1 + connection.execute(select(func.count()).where(of_job, chunks.c.state == "leased")).scalar_one()
        update_job(
            connection,
            job,
            done=done,
            tokens=job.tokens + sum(len(sample.token_ids) for sample in samples),
            work_seconds=work_seconds,
            expected_at=now(connection) + timedelta(seconds=(job.total - done) * work_seconds / done / workers),
            warnings=list(dict.fromkeys([*job.warnings, *warnings])),
        )
        if done == job.total:
            last = connection.execute(select(func.max(chunks.c.number)).where(of_job)).scalar_one()
            add_chunks(connection, job.number, "finish", last + 1, [[]])
            update_job(connection, job, served_at=None)


def complete_job(database: Database, lease: Lease, result: Mapping[str, Any], warnings: Sequence[str] = ()) -> None:
    with settling(database, lease, "done") as (connection, job):
        end_job(connection, job, "succeeded", result=result, warnings=[*job.warnings, *warnings])


def report_progress(database: Database, lease: Lease, done: int, seconds: float) -> None:
    """For a job whose work is one long step."""
    with database.write() as connection:
        job = find_job(connection, lease.job_id, lock=True)
        if connection.execute(select(chunks.c.number).where(lease.held())).first() is None:
            raise LeaseLost
        left = timedelta(seconds=(job.total - done) * seconds / done) if done else None
        update_job(connection, job, done=done, expected_at=now(connection) + left if left else None)


def complete_training(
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
        end_job(connection, job, "succeeded", done=job.total, result=result, warnings=[*job.warnings, *warnings])
