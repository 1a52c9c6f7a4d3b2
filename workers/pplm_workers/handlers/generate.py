"""The three phases of a `generate` job."""

import time
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

from pplm.backbones.base import Backbone
from pplm.engine.generation import Generation
from pplm.engine.loading import LoadedBackbones
from pplm.engine.selection import Shortfall
from pplm.settings import Settings
from pplm.spec.resolved import Resolved
from pplm.store.database import Database
from pplm.store.queue import jobs, phases
from pplm.store.queue.leases import Lease
from pplm.store.results import samples
from pplm_workers.handlers.base import (
    JOBS_KEPT,
    Commit,
    Handler,
    drift_warnings,
    environment,
    pinned_backbone,
    provenance,
)


class GenerateHandler(Handler):
    def __init__(self, database: Database, backbones: LoadedBackbones, settings: Settings) -> None:
        super().__init__(database, backbones, settings)
        self._cuda_graphs = settings.cuda_graphs
        self._inputs = lru_cache(JOBS_KEPT)(partial(jobs.get_inputs, database))
        # Kept from chunk to chunk, with the word tables of its attributes.
        self._generation = lru_cache(JOBS_KEPT)(self._new_generation)
        backbones.before_unloading.append(self._generation.cache_clear)

    def _new_generation(self, job_id: str, backbone: Backbone[Any]) -> Generation:
        return Generation(backbone, *self._inputs(job_id), self._cuda_graphs, self._backbones.get)

    def _environment(self, backbone: Backbone[Any]) -> Resolved:
        on_cuda: Resolved = {"cuda_graphs": self._cuda_graphs} if backbone.device.type == "cuda" else {}
        return environment(backbone.device) | on_cuda

    def prepare(self, lease: Lease, check: Callable[[], None]) -> Commit:
        spec, _ = self._inputs(lease.job_id)
        backbone = self._backbones.get(spec.model, spec.revision)
        plan = self._generation(lease.job_id, backbone).plan(check)
        pinned: Resolved = {**provenance(backbone), **self._environment(backbone), "batch_size": plan.batch_size}
        return partial(phases.complete_prepare, self._database, lease, pinned, plan.chunks, plan.warnings)

    def work(self, lease: Lease, check: Callable[[], None]) -> Commit:
        pinned = lease.resolved
        with pinned_backbone(self._backbones, lease) as backbone:
            check()
            start = time.perf_counter()
            made = self._generation(lease.job_id, backbone).run(lease.ranges, pinned["batch_size"], check)
            seconds = time.perf_counter() - start
        warnings = drift_warnings(pinned, self._environment(backbone))
        if pinned["model_revision"] is None:
            revision = backbone.provenance.model_revision
            warnings.append(f"The job began with no record of its model's files. Some samples are from {revision}.")
        return partial(phases.complete_chunk, self._database, lease, made.samples, seconds, warnings + made.warnings)

    def finish(self, lease: Lease, check: Callable[[], None]) -> Commit:
        counts = samples.count_by_condition(self._database, lease.job_id)
        totals = {name: sum(each[name] for each in counts.values()) for name in ("samples", "accepted")}
        shortfall = Shortfall(self._inputs(lease.job_id)[0])
        if totals["accepted"] < totals["samples"]:
            for page in samples.read_in_order(self._database, lease.job_id, totals["samples"], only_short=True):
                check()
                shortfall.add(page)
        conditions = {
            name: each | {"shortfall": dict(shortfall.causes[name])} if name in shortfall.causes else each
            for name, each in counts.items()
        }
        warnings = shortfall.warnings({name: each["samples"] for name, each in counts.items()})
        return partial(phases.complete_job, self._database, lease, {**totals, "conditions": conditions}, warnings)
