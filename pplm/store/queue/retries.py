"""A step that cost its worker its life is tried again, until it or its job has had too many retries."""

import logging
from datetime import timedelta
from typing import Any

from sqlalchemy import Connection, Row, select, update

from pplm.errors import MEMORY_REMEDY, PplmError
from pplm.jobs.registry import kind_of
from pplm.store.database import Database, now
from pplm.store.queue.leases import Lease, settling
from pplm.store.queue.transitions import UNLEASED, JobRow, chunk_of, fail_job, update_job
from pplm.store.tables import chunks, jobs

MAX_EXPIRIES = 10
MAX_EXITS = 3  # of workers that found themselves stalled, or their device broken
# Without this, a job whose every chunk kills its worker would go on to kill one for each chunk, many times over.
MAX_IN_A_ROW = 10
log = logging.getLogger(__name__)


def retry_or_fail(database: Database, lease: Lease, error: PplmError) -> None:
    with settling(database, lease, "pending") as (connection, job):
        chunk = connection.execute(select(chunks).where(chunk_of(job.number, lease.chunk))).one()
        if _count_retry(connection, job, chunk, MAX_EXITS):
            fail_job(connection, job, error)


def free_expired(database: Database) -> int:
    """Put back the steps of workers that went silent, and return how many."""
    with database.read() as connection:
        numbers = connection.scalars(select(chunks.c.job_number).where(chunks.c.expires_at < now(connection))).all()
    return sum(_free_one_expired(database, number) for number in numbers)


def _free_one_expired(database: Database, job_number: int) -> bool:
    with database.write() as connection:
        locked = select(jobs).where(jobs.c.number == job_number).with_for_update(skip_locked=True)
        expired = select(chunks).where(chunks.c.job_number == job_number, chunks.c.expires_at < now(connection))
        job = connection.execute(locked).first()
        if job is None or not (chunk := connection.execute(expired.limit(1).with_for_update(skip_locked=True)).first()):
            return False
        connection.execute(update(chunks).where(chunk_of(job_number, chunk.number)).values(state="pending", **UNLEASED))
        if _count_retry(connection, job, chunk, MAX_EXPIRIES):
            fail_job(connection, job, _kept_dying(job, chunk))
    log.warning("Freed the expired lease of worker %s", chunk.worker, extra={"job_id": job.id, "chunk": chunk.number})
    return True


def _kept_dying(job: JobRow, chunk: Row[Any]) -> PplmError:
    kind = kind_of(job.kind)
    holds_rows = kind.output == "dataset" and not kind.decodes
    fix = MEMORY_REMEDY if holds_rows else "Submit the job with a lower batch_size."
    return PplmError(
        f"Workers kept dying or freezing on this job, last {chunk.worker} on chunk {chunk.number}. See that worker's "
        f"log, then resume the job. If it was killed for lack of memory, {fix[0].lower()}{fix[1:]}",
        "worker_lost",
    )


def _count_retry(connection: Connection, job: JobRow, chunk: Row[Any], most: int) -> bool:
    """Put the step behind the job's others, after a delay that grows, and return whether that is one too many."""
    time, attempts, in_a_row = now(connection), chunk.attempts + 1, job.retries
    delayed = {"attempts": attempts, "not_before": time + timedelta(seconds=min(2 ** (attempts - 1) - 1, 60))}
    connection.execute(update(chunks).where(chunk_of(job.number, chunk.number)).values(**delayed))
    # Steps that were under way together count once, so that losing a whole fleet at a stroke fails no job.
    if not (job.retried_at and chunk.claimed_at) or chunk.claimed_at >= job.retried_at:
        update_job(connection, job, retries=(in_a_row := in_a_row + 1), retried_at=time)
    return bool(attempts >= most or in_a_row >= MAX_IN_A_ROW)
