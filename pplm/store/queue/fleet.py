"""Which of the live workers can take a job, and which of those should."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from operator import attrgetter
from typing import Any

from packaging.version import Version
from sqlalchemy import Connection, Row, select

from pplm.spec.job import ACTIVE
from pplm.spec.known_models import is_remote
from pplm.store.database import now
from pplm.store.tables import declines, jobs, workers

MAX_FAILURES = 3  # of one worker on one job, with which it gives up
RESTART_LEASES = 4  # for which a worker that has gone may yet return
WorkerRow = Row[Any]
_release, _START = cache(Version), attrgetter("started_at")


@dataclass
class Standing:
    """What a worker leaves to others."""

    others: int = 0  # live workers
    avoided: set[str] = field(default_factory=set)  # models
    deferred: set[str | None] = field(default_factory=set)  # models whose jobs it does not prepare
    inherited: set[int] = field(default_factory=set)  # jobs that it takes all the same, as those others gave them up


class Fleet:
    def __init__(self, connection: Connection) -> None:
        self._connection, self._time = connection, now(connection)
        rows = connection.execute(select(workers).order_by(workers.c.name)).all()
        self.alive = [each for each in rows if each.expires_at >= self._time]
        # The others are of a release from before this schema.
        self.working = [each for each in self.alive if each.started_at]
        silent = (each for each in rows if each.started_at and each.expires_at < self._time)
        self._awaited = [e for e in silent if e.expires_at + RESTART_LEASES * (e.expires_at - e.seen_at) > self._time]

    @cached_property
    def declines(self) -> Sequence[Row[Any]]:
        """Those of active jobs, and recent ones of jobs that others have finished. Each has its job's needs."""
        is_current = jobs.c.status.in_(ACTIVE) | ((jobs.c.status == "succeeded") & (declines.c.retry_at > self._time))
        query = select(declines, *jobs.c["number", "id", "status", "model", "device_type"]).join_from(declines, jobs)
        return self._connection.execute(query.where(is_current).order_by(declines.c.worker, jobs.c.number)).all()

    def declined_jobs(self) -> list[Row[Any]]:
        return [own[0] for own in self._by_job.values() if own[0].status in ACTIVE]

    def able(self, job: Row[Any]) -> list[WorkerRow]:
        return [each for each in self._serving(job.model) if job.device_type in (None, _device_type(each))]

    def refusals(self, job: Row[Any]) -> list[Row[Any]]:
        """The declines of the workers that have given the job up."""
        return [each for each in self._by_job.get(job.number, ()) if each.failures >= MAX_FAILURES]

    def willing(self, job: Row[Any]) -> list[WorkerRow]:
        gave_up = {each.worker for each in self.refusals(job)}
        return [each for each in self.able(job) if each.name not in gave_up]

    def why_waiting(self, job: Row[Any]) -> str | None:
        """Why no live worker can take the job; None if one can."""
        if not self.working:
            others = " Those of an earlier release take no jobs." * bool(self.alive)
            return f"No worker is alive. Start one with `pplm worker`, on the same database and broker.{others}"
        if not self._serving(job.model):
            return f"No live worker serves {job.model}. Start one that has it in PPLM_MODELS."
        if not (able := {each.name for each in self.able(job)}):
            return (
                f"The job began on {job.device_type}, and no live worker serves {job.model or 'it'} on such a device. "
                "Start one, or submit the job again to run it on another."
            )
        own = [each for each in self._by_job.get(job.number, ()) if each.worker in able]
        return str(min(own, key=lambda each: each.failures).error["detail"]) if len(own) == len(able) else None

    def standing(self, name: str) -> Standing | None:
        """None if the worker is not known to be alive."""
        if not (own := next((each for each in self.working if each.name == name), None)):
            return None
        standing = Standing(others=len(self.working) - 1)
        for model in (None, *own.models):
            chosen = self._least_troubled(self._serving(model), model)
            if model and own not in chosen and any(_device_type(each) == _device_type(own) for each in chosen):
                standing.avoided.add(model)
            if not self._leads(own, chosen, model):
                standing.deferred.add(model)
        for job in self.declined_jobs():
            if self._leads(own, self._least_troubled(self.willing(job), job.model), job.model):
                standing.inherited.add(job.number)
        return standing

    def _leads(self, own: WorkerRow, among: list[WorkerRow], model: str | None) -> bool:
        """Whether it may prepare a job, which pins its device, number format and files for all of the job's steps.

        The best set-up has a GPU, then the newest release, the most workers, the most memory and the longest run.
        A worker that has just gone silent counts too, until another like it has started.
        """
        setups = {each.name: _setup(each, model) for each in (*self.working, *self._awaited)}
        awaited = [each for each in self._awaited if model is None or model in each.models]
        started = {setups[each.name]: each.started_at for each in sorted(awaited + self.working, key=_START)}
        awaited = [each for each in awaited if max(each.seen_at, each.started_at) >= started[setups[each.name]]]
        counts = Counter(setups[each.name] for each in (*self._serving(model), *awaited))

        def rank(worker: WorkerRow) -> tuple[Any, ...]:
            setup = setups[worker.name]
            return *setup[:2], counts[setup], worker.memory_bytes, self._time - worker.started_at

        return own in among and setups[own.name] == setups[max(among + awaited, key=rank).name]

    @cached_property
    def _by_job(self) -> dict[int, list[Row[Any]]]:
        by_job = defaultdict(list)
        for each in self.declines:
            by_job[each.number].append(each)
        return by_job

    @cached_property
    def _troubled(self) -> set[tuple[str, str]]:
        recent = (each for each in self.declines if each.failures >= MAX_FAILURES and each.retry_at > self._time)
        return {(each.worker, each.model) for each in recent if each.model}

    def _serving(self, model: str | None) -> list[WorkerRow]:
        return [each for each in self.working if model is None or model in each.models]

    def _least_troubled(self, among: list[WorkerRow], model: str | None) -> list[WorkerRow]:
        """Those that have not lately given up a job for this model. If all have, each must try."""
        return [each for each in among if (each.name, model) not in self._troubled] or among


def _device_type(worker: WorkerRow) -> str:
    return str(worker.device.partition(":")[0])


def _setup(worker: WorkerRow, model: str | None) -> tuple[Any, ...]:
    if model and is_remote(model):
        return False, _release(worker.version)
    return _device_type(worker) != "cpu", _release(worker.version), worker.dtype, worker.folders.get(model)
