"""The pieces that state changes are made of. Each change locks the job's row before it touches a chunk."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import ColumnElement, Connection, Row, insert, select, update

from pplm.errors import NotFound, PplmError, as_failure, quoted
from pplm.spec.job import Phase, Status
from pplm.store.database import now
from pplm.store.queue.webhooks import add_call
from pplm.store.tables import chunks, jobs

JobRow = Row[Any]
UNLEASED = {"token": None, "expires_at": None}
_CHUNKS_A_STATEMENT = 2_000


def find_job(connection: Connection, job_id: str, lock: bool = False) -> JobRow:
    query = select(jobs).where(jobs.c.id == job_id)
    # PostgreSQL refuses to so much as look for a NUL.
    job = connection.execute(query.with_for_update() if lock else query).first() if job_id.isalnum() else None
    if job is None:
        raise NotFound(f"There is no job {quoted(job_id)}. GET /v1/jobs lists them.")
    return job


def chunk_of(job_number: int, number: int) -> ColumnElement[bool]:
    return (chunks.c.job_number == job_number) & (chunks.c.number == number)


def update_job(connection: Connection, job: JobRow, **values: Any) -> None:
    connection.execute(update(jobs).where(jobs.c.number == job.number).values(**values))


def add_chunks(connection: Connection, job_number: int, phase: Phase, first: int, ranges: Sequence[Any]) -> None:
    fixed = {"job_number": job_number, "phase": phase, "state": "pending", "attempts": 0}
    # In pages, so that the transaction is never idle for long enough to be taken for a frozen worker's.
    for start in range(0, len(ranges), _CHUNKS_A_STATEMENT):
        page = enumerate(ranges[start : start + _CHUNKS_A_STATEMENT], first + start)
        connection.execute(insert(chunks), [{**fixed, "number": at, "ranges": each} for at, each in page])


def end_job(connection: Connection, job: JobRow, status: Status, **values: Any) -> None:
    """End the job and revoke all of its leases, so that no worker can add to it."""
    leased = (chunks.c.job_number == job.number) & (chunks.c.state == "leased")
    connection.execute(update(chunks).where(leased).values(state="pending", **UNLEASED))
    update_job(connection, job, status=status, finished_at=now(connection), expected_at=None, **values)
    if job.webhook:
        add_call(connection, job.number)


def fail_job(connection: Connection, job: JobRow, error: PplmError) -> None:
    end_job(connection, job, "failed", error=as_failure(error))
