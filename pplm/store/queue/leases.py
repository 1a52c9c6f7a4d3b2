"""Claiming a job's next step, holding it, and letting it go. A lease's token fences out whoever held it before."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any
from uuid import uuid4

from sqlalchemy import ColumnElement, Connection, Select, exists, func, select, update

from pplm.errors import PplmError
from pplm.spec.job import ACTIVE
from pplm.spec.resolved import Resolved
from pplm.store.database import Database, now
from pplm.store.queue.sources import awaits_a_source
from pplm.store.queue.transitions import UNLEASED, JobRow, Phase, chunk_of, fail_job, update_job
from pplm.store.tables import chunks, jobs

_PATIENCE = timedelta(minutes=1)
_CANDIDATES = 8


class LeaseLost(Exception):
    """The job was cancelled or failed, or the step went to another worker."""


@dataclass(frozen=True)
class Claimant:
    name: str
    models: Collection[str]
    device_type: str
    lease_seconds: float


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

    def held(self) -> ColumnElement[bool]:
        return chunk_of(self.job_number, self.chunk) & (chunks.c.token == self.token)


def claim(database: Database, claimant: Claimant, loaded_models: Collection[str] = ()) -> Lease | None:
    """Lease a job's next step, if there is one for this claimant.

    By priority; then a loaded model, unless another job has waited a minute; then the least recently served.
    """
    with database.read() as connection:
        time = now(connection)
        waited = func.coalesce(jobs.c.served_at, jobs.c.created_at) < time - _PATIENCE
        order = (
            jobs.c.priority.desc(),
            (jobs.c.model.is_(None) | jobs.c.model.in_(loaded_models) | waited).desc(),
            jobs.c.served_at.asc().nulls_first(),
            jobs.c.number,
        )
        numbers = connection.scalars(_claimable(claimant, time).order_by(*order).limit(_CANDIDATES)).all()
    return next(filter(None, (_claim_from(database, claimant, number) for number in numbers)), None)


def claimable_model(database: Database, claimant: Claimant) -> str | None:
    """The model of some job that has a step for this claimant. For a job that needs none, any of its own."""
    needed = func.coalesce(jobs.c.model, min(claimant.models))
    with database.read() as connection:
        query = _claimable(claimant, now(connection)).with_only_columns(needed).limit(1)
        model: str | None = connection.scalar(query)
    return model


def renew(database: Database, lease: Lease, seconds: float) -> bool:
    """Whether the lease is still held. It locks the chunk's row alone, so it never waits for another's commit."""
    with database.write() as connection:
        expires_at = now(connection) + timedelta(seconds=seconds)
        return connection.execute(update(chunks).where(lease.held()).values(expires_at=expires_at)).rowcount == 1


@contextmanager
def settling(database: Database, lease: Lease, state: str) -> Iterator[tuple[Connection, JobRow]]:
    """A transaction that ends the lease and leaves its step in `state`, or raises LeaseLost."""
    with database.write() as connection:
        job = connection.execute(select(jobs).where(jobs.c.number == lease.job_number).with_for_update()).first()
        ending = update(chunks).where(lease.held()).values(state=state, **UNLEASED)
        if job is None or connection.execute(ending).rowcount != 1:
            raise LeaseLost
        if state == "done" and job.retries:
            update_job(connection, job, retries=0)
        yield connection, job


@contextmanager
def holding(database: Database, lease: Lease) -> Iterator[tuple[Connection, JobRow]]:
    """A transaction in the middle of a step, or LeaseLost."""
    with database.write() as connection:
        job = connection.execute(select(jobs).where(jobs.c.number == lease.job_number).with_for_update()).first()
        if job is None or connection.execute(select(chunks.c.number).where(lease.held())).first() is None:
            raise LeaseLost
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
        locked = select(jobs).where(jobs.c.number == job_number, _served_by(claimant)).with_for_update()
        job, time = connection.execute(locked).first(), now(connection)
        ready = select(chunks).where(chunks.c.job_number == job_number, _ready(time))
        chunk = connection.execute(ready.order_by(chunks.c.attempts, chunks.c.number).limit(1)).first()
        if job is None or chunk is None:
            return None
        token, expires_at = uuid4().hex, time + timedelta(seconds=claimant.lease_seconds)
        taken = {"state": "leased", "token": token, "worker": claimant.name, "claimed_at": time}
        connection.execute(
            update(chunks).where(chunk_of(job_number, chunk.number)).values(**taken, expires_at=expires_at)
        )
        update_job(connection, job, status="running", started_at=job.started_at or time, served_at=time)
    ranges = [(start, stop) for start, stop in chunk.ranges]
    return Lease(job.id, job_number, job.kind, job.resolved, chunk.number, chunk.phase, ranges, token)


def _claimable(claimant: Claimant, time: datetime) -> Select[Any]:
    has_step = exists().where(chunks.c.job_number == jobs.c.number, _ready(time))
    return select(jobs.c.number).where(_served_by(claimant), has_step)


def _served_by(claimant: Claimant) -> ColumnElement[bool]:
    on_its_device = jobs.c.device_type.is_(None) | (jobs.c.device_type == claimant.device_type)
    can_run = jobs.c.model.in_(claimant.models) | (jobs.c.model.is_(None) & ~awaits_a_source())
    return jobs.c.status.in_(ACTIVE) & can_run & on_its_device


def _ready(time: datetime) -> ColumnElement[bool]:
    return (chunks.c.state == "pending") & (chunks.c.not_before.is_(None) | (chunks.c.not_before <= time))
