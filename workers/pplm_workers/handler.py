"""Runs a leased step of any kind of job on its pipeline, and turns what that returns into one transaction."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import torch

from pplm.errors import Unavailable
from pplm.jobs.pipeline import Output, Pipeline, Plan, Postponed, Result
from pplm.jobs.pipelines import PIPELINES
from pplm.jobs.registry import kind_of
from pplm.models.loading import LoadedBackbones
from pplm.models.memory import total_memory
from pplm.settings import Settings
from pplm.store.database import Database
from pplm.store.queue import jobs, phases
from pplm.store.queue.leases import Claimant, Lease
from pplm.store.queue.requests import read_states
from pplm_workers.results import Commit, store_result
from pplm_workers.runtime.headroom import within_memory
from pplm_workers.step import LeasedStep

_KEPT_MEMORY_SHARE = 1 / 8  # for the pipelines that wait for their jobs' next steps


class Handler:
    def __init__(self, database: Database, claimant: Claimant, backbones: LoadedBackbones, settings: Settings) -> None:
        self.step = partial(LeasedStep, database, claimant, backbones, settings)
        self._database = database
        self._kept: dict[str, Pipeline[Any] | None] = {}  # by job, and None during its step
        backbones.before_unloading.append(self._kept.clear)

    def make_room(self, lease: Lease) -> None:
        """Let go of the pipelines of jobs that have ended, and of others that take too much memory."""
        if others := [job_id for job_id in self._kept if job_id != lease.job_id]:
            with suppress(Unavailable):
                for job_id, state in read_states(self._database, others).items():
                    if not state.is_active:
                        del self._kept[job_id]
                        others.remove(job_id)
            most = _KEPT_MEMORY_SHARE * total_memory(torch.device("cpu"))
            # The latest goes first. Jobs take turns, so if the oldest did, each would go just before its turn.
            while sum(each.memory_bytes() for each in map(self._kept.get, others) if each) > most:
                del self._kept[others.pop()]

    def run(self, lease: Lease, raise_if_cancelled: Callable[[], None]) -> Commit:
        """Do the step. The transaction that completes it is returned, so that it can be tried again."""
        if lease.phase == "finish" and kind_of(lease.kind).output == "dataset":
            return within_memory(partial(self._run, lease), raise_if_cancelled)
        return self._run(lease, raise_if_cancelled)

    def _run(self, lease: Lease, raise_if_cancelled: Callable[[], None]) -> Commit:
        pipeline, step = self.take(lease), self.step(lease, raise_if_cancelled)
        try:
            match lease.phase:
                case "prepare":
                    return self.complete(pipeline, step, pipeline.plan(step))
                case "work":
                    return self.complete(pipeline, step, pipeline.run(lease.ranges, step))
                case "finish":
                    return self.complete(pipeline, step, pipeline.finish(step))
        except Postponed as postponed:
            return partial(phases.postpone, self._database, lease, postponed.top_ups, postponed.model)

    def take(self, lease: Lease) -> Any:
        """The job's pipeline. It is kept again only once its step is stored, or it could be ahead of its job."""
        kept, self._kept[lease.job_id] = self._kept.pop(lease.job_id, None), None
        return kept or PIPELINES[lease.kind](*jobs.get_inputs(self._database, lease.job_id))

    def complete(self, pipeline: Pipeline[Any], step: LeasedStep, made: Plan | Output | Result) -> Commit:
        step.raise_if_model_changed()
        database, lease, seconds = self._database, step.lease, step.seconds()
        if isinstance(made, Result):
            self._kept.pop(lease.job_id, None)
            return store_result(database, step, made)
        blob = None if made.state is None else step.write_blob(made.state)
        if isinstance(made, Plan):
            store = partial(phases.complete_prepare, database, lease, made.resolved, made.chunks, made.warnings, blob)
        else:
            rest = (
                [*step.drift_warnings(), *made.warnings],
                made.checkpoint,
                blob,
                made.units,
                made.chunks,
                made.calls_finish,
            )
            store = partial(phases.complete_chunk, database, lease, made.samples, seconds, *rest)

        def commit() -> None:
            store()
            if lease.job_id in self._kept:  # or else a model has been unloaded, and it may hold that
                self._kept[lease.job_id] = pipeline

        return commit
