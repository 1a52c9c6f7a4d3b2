"""A worker's own fault fails no job. It hands the step back, and the job fails only once every live worker has."""

from collections import Counter, defaultdict
from collections.abc import Collection
from datetime import timedelta

from sqlalchemy import Connection, delete, exists, insert, select, update

from pplm.errors import PplmError, WorkerFault, as_failure
from pplm.spec.job import ACTIVE
from pplm.store.database import Database, now
from pplm.store.queue.fleet import MAX_FAILURES, Fleet
from pplm.store.queue.leases import ALONE_AFTER_ATTEMPTS, Lease, declined_by, settling
from pplm.store.queue.transitions import JobRow, chunk_of, fail_job
from pplm.store.tables import chunks, declines, jobs

DECLINED_SECONDS = 300


def decline(database: Database, lease: Lease, error: PplmError) -> None:
    """Give the step back, and keep its worker from the job for a while.

    An error that is no WorkerFault may be a mishap, so the worker tries again before it gives up.
    """
    own = declined_by(lease.worker, lease.job_number)
    with settling(database, lease, "pending") as (connection, job):
        failures = connection.scalar(delete(declines).where(own).returning(declines.c.failures)) or 0
        if not isinstance(error, WorkerFault):
            failures, seconds = failures + 1, 2.0**failures - 1
            attempts = max(lease.attempts, min(lease.attempts + 1, ALONE_AFTER_ATTEMPTS))
            connection.execute(update(chunks).where(chunk_of(job.number, lease.chunk)).values(attempts=attempts))
        else:
            failures, seconds = (MAX_FAILURES, 0) if error.passes_in is None else (0, error.passes_in)
        retry_at = now(connection) + timedelta(seconds=seconds if failures < MAX_FAILURES else DECLINED_SECONDS)
        row = {"job_number": job.number, "worker": lease.worker, "failures": failures, "retry_at": retry_at}
        connection.execute(insert(declines).values(**row, error=as_failure(error)))
        # Another that has worked on it may only be restarting, so that case is left to `fail_abandoned`.
        gave_up = select(declines.c.worker).where(declines.c.job_number == job.number)
        served = exists().where(chunks.c.job_number == job.number, chunks.c.worker.not_in(gave_up))
        if failures >= MAX_FAILURES and not connection.scalar(select(served)):
            _fail_if_abandoned(connection, job)


def abandoned(database: Database) -> set[int]:
    """The active jobs that every live worker has given up."""
    with database.read() as connection:
        if not connection.scalar(
            select(exists().where(declines.c.job_number == jobs.c.number, jobs.c.status.in_(ACTIVE)))
        ):
            return set()
        fleet = Fleet(connection)
        return {job.number for job in fleet.declined_jobs() if _is_abandoned(fleet, job) and fleet.able(job)}


def fail_abandoned(database: Database, numbers: Collection[int]) -> None:
    for number in numbers:
        with database.write() as connection:
            locked = select(jobs).where(jobs.c.number == number, jobs.c.status.in_(ACTIVE)).with_for_update()
            if job := connection.execute(locked).first():
                _fail_if_abandoned(connection, job)


def _is_abandoned(fleet: Fleet, job: JobRow) -> bool:
    return bool(fleet.refusals(job)) and not fleet.willing(job)


def _fail_if_abandoned(connection: Connection, job: JobRow) -> None:
    if _is_abandoned(fleet := Fleet(connection), job):
        errors, by_cause = {each.worker: each.error for each in fleet.refusals(job)}, defaultdict(list)
        for worker, error in errors.items():
            by_cause[error["detail"]].append(worker)
        causes = [f"{cause} (Worker{'s' * (len(own) > 1)} {', '.join(own)}.)" for cause, own in by_cause.items()]
        detail = " ".join(["No live worker can run the job."] * (len(errors) > 1) + causes)
        ((code, _),) = Counter(each["code"] for each in errors.values()).most_common(1)
        fail_job(connection, job, PplmError(detail, code))
