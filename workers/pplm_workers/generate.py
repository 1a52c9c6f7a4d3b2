"""The three phases of a `generate` job."""

import time
from collections.abc import Callable
from dataclasses import asdict
from functools import lru_cache, partial

from pplm.backbones.loading import LoadedBackbones
from pplm.engine.generation import Generation
from pplm.engine.selection import Shortfall
from pplm.store import jobs, phases, samples
from pplm.store.database import Database
from pplm.store.leases import Lease
from pplm_workers.handler import Commit, environment

_JOBS_KEPT = 8


class GenerateHandler:
    def __init__(self, database: Database, backbones: LoadedBackbones) -> None:
        self._database, self._backbones = database, backbones
        self._inputs = lru_cache(_JOBS_KEPT)(partial(jobs.get_inputs, database))

    def prepare(self, lease: Lease, check: Callable[[], None]) -> Commit:
        spec, attributes = self._inputs(lease.job_id)
        backbone = self._backbones.get(spec.model, spec.revision)
        plan = Generation(backbone, spec, attributes).plan(check)
        pinned = {**asdict(backbone.provenance), **environment(backbone), "batch_size": plan.batch_size}
        return partial(phases.complete_prepare, self._database, lease, pinned, plan.chunks, plan.warnings)

    def work(self, lease: Lease, check: Callable[[], None]) -> Commit:
        spec, attributes = self._inputs(lease.job_id)
        pinned = lease.resolved
        backbone = self._backbones.get(spec.model, pinned["model_revision"], pinned["dtype"])
        start = time.perf_counter()
        made = Generation(backbone, spec, attributes).run(lease.ranges, pinned["batch_size"], check)
        warnings = [
            f"Some samples were made with {name} {value}, not {pinned[name]}, so a repeat may differ."
            for name, value in environment(backbone).items()
            if value != pinned[name]
        ]
        return partial(phases.complete_chunk, self._database, lease, made, time.perf_counter() - start, warnings)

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
