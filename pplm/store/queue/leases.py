"""Claiming a job's next step, holding it, and letting it go. A lease's token fences out whoever held it before."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any
from uuid import uuid4

from sqlalchemy import ColumnElement, Connection, Row, Select, bindparam, delete, exists, func, literal, select, update

from pplm.errors import PplmError
from pplm.jobs.registry import KINDS
from pplm.spec.job import ACTIVE, Phase
from pplm.spec.resolved import Resolved
from pplm.store.database import Database, now
from pplm.store.queue.fleet import Standing
from pplm.store.queue.sources import awaits_a_source
from pplm.store.queue.transitions import UNLEASED, JobRow, chunk_of, fail_job, update_job
from pplm.store.tables import Utc, chunks, declines, jobs

# From this attempt on a chunk runs alone, so that one which breaks every batch fails no other job.
ALONE_AFTER_ATTEMPTS = 2
_PATIENCE = timedelta(minutes=1)
_CANDIDATES = 8
_SMALL_BUILD = 20_000  # samples
_FINISHES = 256
_PIN_NOTHING = [name for name, kind in KINDS.items() if not kind.has_chunks]  # so that any worker may prepare one
_STEP = "job_number", "number", "phase", "ranges", "attempts"


class LeaseLost(Exception):
    """The job was cancelled or failed, or the step went to another worker."""


@dataclass
class Claimant:
    name: str
    models: Collection[str]
    device_type: str
    lease_seconds: float
    standing: Standing = field(default_factory=Standing)


@dataclass(frozen=True)
class Lease:
    job_id: str
    job_number: int
    kind: str
    resolved: Resolved
    chunk: int
    phase: Phase
    ranges: list[tuple[int, int]]
    token: str
    worker: str
    attempts: int = 0  # that ended in an error or an expired lease
    shares_batch: bool = False  # with other such jobs for its model
    streams: bool = False  # so that its client reads the text as it grows
    in_batch: bool = False  # of the OpenAI endpoint, so that a prompt which the model cannot take fails alone

    @property
    def samples(self) -> int:
        return _count(self.ranges)

    def held(self) -> ColumnElement[bool]:
        return chunk_of(self.job_number, self.chunk) & (chunks.c.token == self.token)


def claim(
    database: Database,
    claimant: Claimant,
    loaded_models: Collection[str] = (),
    passing_over: Lease | None = None,
    only: Sequence[ColumnElement[bool]] = (),
) -> Lease | None:
    """Lease a job's next step, if there is one for this claimant.

    By priority; then a loaded model, unless another job has waited a minute; then the least recently served.
    A new job goes first, but not past one that had already waited a minute when it came.
    passing_over: the jobs that could share its batch come last at their priority.
    """
    with database.read() as connection:
        time = now(connection)
        claimable = _claimable(claimant, time).where(*only)
        first_new = claimable.where(jobs.c.served_at.is_(None)).with_only_columns(func.min(jobs.c.created_at))
        is_overdue = jobs.c.served_at.is_not(None) & (
            jobs.c.served_at < (connection.scalar(first_new) or time) - _PATIENCE
        )
        waited = func.coalesce(jobs.c.served_at, jobs.c.created_at) < time - _PATIENCE
        order = (
            jobs.c.priority.desc(),
            *([_could_join(passing_over)] if passing_over else []),
            (jobs.c.model.is_(None) | jobs.c.model.in_(loaded_models) | waited).desc(),
            is_overdue.desc(),
            jobs.c.served_at.asc().nulls_first(),
            jobs.c.number,
        )
        numbers = connection.scalars(claimable.order_by(*order).limit(_CANDIDATES)).all()
    return next(filter(None, (_claim_from(database, claimant, number) for number in numbers)), None)


def claim_during(
    database: Database, claimant: Claimant, loaded_models: Collection[str], paused: Lease, counts_equals: bool
) -> Lease | None:
    """Lease a step to run while a long one is paused: of a higher priority, or perhaps of the same.

    The paused step keeps its memory, so an equal that would hold a large dataset too is left to wait.
    """
    own = select(jobs.c.priority).where(jobs.c.number == paused.job_number).correlate(None).scalar_subquery()
    is_large = (jobs.c.kind == "revise_dataset") | ((jobs.c.kind == "build_dataset") & (jobs.c.total > _SMALL_BUILD))
    is_due = (jobs.c.priority > own) | ((jobs.c.priority == own) & ~is_large & literal(counts_equals))
    return claim(database, claimant, loaded_models, only=[is_due, jobs.c.number != paused.job_number])


def claim_joining(database: Database, claimant: Claimant, first: Lease, room: int) -> list[Lease]:
    """Lease steps of the jobs that may share a batch with `first`, oldest first and in one transaction.

    It takes those that finish a job, and as many others as start `room` samples.
    """
    columns = *jobs.c["id", "kind", "resolved", "shares_batch", "streams", "in_batch"], *chunks.c[_STEP]
    joinable = select(*columns).join_from(jobs, chunks).where(_could_join(first))
    joinable = joinable if room > 0 else joinable.where(chunks.c.phase == "finish")
    order = chunks.c.phase != "finish", jobs.c.number, chunks.c.number
    with database.read() as connection:
        ready = joinable.where(_is_for(claimant, now(connection))).order_by(*order).limit(_FINISHES + max(room, 0))
        if not connection.execute(ready.limit(1)).first():
            return []
    with database.write() as connection:
        steps, time = [], now(connection)
        for row in connection.execute(ready.with_for_update(skip_locked=True)).all():
            if row.phase == "finish" or room > 0:
                steps.append(_lease(row, row, claimant))
                room -= 0 if row.phase == "finish" else _count(row.ranges) or 1
        if steps:
            _take(connection, claimant, steps, time)
    return steps


def others_wait(database: Database, claimant: Claimant, first: Lease, counts_equals: bool) -> bool:
    """Whether a job that cannot share a batch with `first` waits at a higher priority, or perhaps at the same."""
    own = select(jobs.c.priority).where(jobs.c.number == first.job_number).correlate(None).scalar_subquery()
    is_urgent = jobs.c.priority + int(counts_equals) > func.coalesce(own, 0)
    with database.read() as connection:
        others = _claimable(claimant, now(connection)).where(is_urgent)
        others = others.where(~_could_join(first)) if first.shares_batch else others
        return connection.execute(others.limit(1)).first() is not None


def claimable_model(database: Database, claimant: Claimant) -> str | None:
    """The model of some job that has a step for this claimant. For a job that needs none, any of its own."""
    needed = func.coalesce(jobs.c.model, min(claimant.models))
    with database.read() as connection:
        query = _claimable(claimant, now(connection)).with_only_columns(needed).limit(1)
        model: str | None = connection.scalar(query)
    return model


def count_pending(database: Database, lease: Lease) -> int:
    """The steps of the lease's job that no worker holds."""
    pending = select(func.count()).where(chunks.c.job_number == lease.job_number, chunks.c.state == "pending")
    with database.read() as connection:
        return connection.execute(pending).scalar_one()


def renew(database: Database, lease: Lease, seconds: float) -> bool:
    """Whether the lease is still held. It locks the chunk's row alone, so it never waits for another's commit."""
    with database.write() as connection:
        expires_at = now(connection) + timedelta(seconds=seconds)
        return connection.execute(update(chunks).where(lease.held()).values(expires_at=expires_at)).rowcount == 1


def renew_all(database: Database, held: Collection[Lease], seconds: float) -> set[str]:
    """Renew these leases, and return the tokens of those that are still held."""
    own = chunks.c.job_number.in_({each.job_number for each in held}) & chunks.c.token.in_([e.token for e in held])
    with database.write() as connection:
        renewal = update(chunks).where(own).values(expires_at=now(connection) + timedelta(seconds=seconds))
        return set(connection.scalars(renewal.returning(chunks.c.token)))


def store_texts(database: Database, texts: Sequence[tuple[Lease, Mapping[int, str]]]) -> None:
    """Store the text so far of each chunk whose lease is still held, by sample index."""
    own = (chunks.c.job_number == bindparam("job")) & (chunks.c.token == bindparam("held"))
    with database.write() as connection:
        rows = [{"job": lease.job_number, "held": lease.token, "texts": each} for lease, each in texts]
        connection.execute(update(chunks).where(own), rows)


@contextmanager
def settling(database: Database, lease: Lease, state: str) -> Iterator[tuple[Connection, JobRow]]:
    """A transaction that ends the lease and leaves its step in `state`, or raises LeaseLost."""
    with database.write() as connection:
        job = connection.execute(select(jobs).where(jobs.c.number == lease.job_number).with_for_update()).first()
        ending = update(chunks).where(lease.held()).values(state=state, texts=None, **UNLEASED)
        if job is None or connection.execute(ending).rowcount != 1:
            raise LeaseLost
        if state == "done":
            connection.execute(delete(declines).where(declined_by(lease.worker, job.number)))
            if job.retries:
                update_job(connection, job, retries=0)
        yield connection, job


@contextmanager
def holding(database: Database, lease: Lease) -> Iterator[tuple[Connection, JobRow]]:
    """A transaction in the middle of a step, or LeaseLost."""
    with database.write() as connection:
        job = connection.execute(select(jobs).where(jobs.c.number == lease.job_number).with_for_update()).first()
        if job is None or connection.execute(select(chunks.c.number).where(lease.held())).first() is None:
            raise LeaseLost
        connection.execute(delete(declines).where(declined_by(lease.worker, job.number), declines.c.failures == 0))
        yield connection, job


def hand_back(database: Database, lease: Lease) -> None:
    """Give the step back, at no cost to its attempts."""
    with settling(database, lease, "pending"):
        pass


def fail(database: Database, lease: Lease, error: PplmError) -> None:
    """Fail the job, for a cause that trying again would not mend."""
    with settling(database, lease, "pending") as (connection, job):
        fail_job(connection, job, error)


def _claim_from(database: Database, claimant: Claimant, job_number: int) -> Lease | None:
    with database.write() as connection:
        locked = select(jobs).where(jobs.c.number == job_number).with_for_update()
        job, time = connection.execute(locked).first(), now(connection)
        ready = (
            select(*chunks.c[_STEP]).join_from(jobs, chunks).where(jobs.c.number == job_number, _is_for(claimant, time))
        )
        # A Finish that is due beside other chunks is the latest step, and goes first.
        chunk = connection.execute(ready.order_by(chunks.c.number.desc()).limit(1)).first()
        if chunk and chunk.phase == "work":
            chunk = connection.execute(ready.order_by(chunks.c.attempts, chunks.c.number).limit(1)).first()
        if job is None or chunk is None:
            return None
        _take(connection, claimant, [lease := _lease(job, chunk, claimant)], time)
    return lease


def _lease(job: JobRow, chunk: Row[Any], claimant: Claimant) -> Lease:
    ranges = [(start, stop) for start, stop in chunk.ranges]
    step = chunk.number, chunk.phase, ranges, uuid4().hex, claimant.name, chunk.attempts
    return Lease(job.id, chunk.job_number, job.kind, job.resolved, *step, job.shares_batch, job.streams, job.in_batch)


def _take(connection: Connection, claimant: Claimant, steps: Sequence[Lease], time: datetime) -> None:
    """Record these leases, whose jobs must be locked."""
    expires_at = time + timedelta(seconds=claimant.lease_seconds)
    taken = {"state": "leased", "worker": claimant.name, "claimed_at": time, "expires_at": expires_at}
    own = (chunks.c.job_number == bindparam("job")) & (chunks.c.number == bindparam("chunk"))
    rows = [{"job": each.job_number, "chunk": each.chunk, "token": each.token, **taken} for each in steps]
    connection.execute(update(chunks).where(own), rows)
    started_at = func.coalesce(jobs.c.started_at, literal(time, Utc))
    served = update(jobs).where(jobs.c.number.in_({each.job_number for each in steps}))
    connection.execute(served.values(status="running", started_at=started_at, served_at=time))


def _count(ranges: Sequence[Sequence[int]]) -> int:
    return sum(stop - start for start, stop in ranges)


def _could_join(lease: Lease) -> ColumnElement[bool]:
    return jobs.c.shares_batch & (jobs.c.model == lease.resolved["model"])


def _claimable(claimant: Claimant, time: datetime) -> Select[Any]:
    has_step = exists().where(chunks.c.job_number == jobs.c.number, _ready(claimant, time))
    return select(jobs.c.number).where(_served_by(claimant, time), has_step)


def _is_for(claimant: Claimant, time: datetime) -> ColumnElement[bool]:
    return _served_by(claimant, time) & _ready(claimant, time)


def _served_by(claimant: Claimant, time: datetime) -> ColumnElement[bool]:
    on_its_device = jobs.c.device_type.is_(None) | (jobs.c.device_type == claimant.device_type)
    can_run = jobs.c.model.in_(claimant.models) | (jobs.c.model.is_(None) & ~awaits_a_source())
    has_declined = exists().where(declined_by(claimant.name, jobs.c.number), declines.c.retry_at > time)
    served = jobs.c.status.in_(ACTIVE) & can_run & on_its_device & ~has_declined
    return served & ~_is_left(claimant, claimant.standing.avoided) if claimant.standing.avoided else served


def _ready(claimant: Claimant, time: datetime) -> ColumnElement[bool]:
    ready = (chunks.c.state == "pending") & (chunks.c.not_before.is_(None) | (chunks.c.not_before <= time))
    if not (deferred := claimant.standing.deferred):
        return ready
    return ready & ~((chunks.c.phase == "prepare") & jobs.c.kind.not_in(_PIN_NOTHING) & _is_left(claimant, deferred))


def _is_left(claimant: Claimant, models: Collection[str | None]) -> ColumnElement[bool]:
    """Whether a job is for one of these models, and other workers are still there for it."""
    is_theirs = func.coalesce(jobs.c.model, "").in_([each or "" for each in models])
    return is_theirs & jobs.c.number.not_in(claimant.standing.inherited)


def declined_by(worker: str, job_number: int | ColumnElement[int]) -> ColumnElement[bool]:
    return (declines.c.job_number == job_number) & (declines.c.worker == worker)
