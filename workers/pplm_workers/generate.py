"""The three phases of a `generate` job."""

import platform
import time
from collections.abc import Callable
from dataclasses import asdict
from functools import lru_cache, partial
from typing import Any

import torch
import transformers

import pplm
from pplm.backbones.loading import LoadedBackbones
from pplm.backbones.protocol import Backbone
from pplm.engine.generation import Generation
from pplm.errors import quoted
from pplm.store import jobs, phases, samples
from pplm.store.database import Database
from pplm.store.leases import Lease

# The transaction that completes a step, apart from the work so that it can be tried again.
Commit = Callable[[], None]
_JOBS_KEPT = 8


class GenerateHandler:
    def __init__(self, database: Database, backbones: LoadedBackbones) -> None:
        self._database, self._backbones = database, backbones
        self._inputs = lru_cache(_JOBS_KEPT)(partial(jobs.get_inputs, database))

    def prepare(self, lease: Lease, check: Callable[[], None]) -> Commit:
        spec, attributes = self._inputs(lease.job_id)
        backbone = self._backbones.get(spec.model, spec.revision)
        plan = Generation(backbone, spec, attributes).plan(check)
        pinned = {**asdict(backbone.provenance), **_environment(backbone), "batch_size": plan.batch_size}
        return partial(phases.complete_prepare, self._database, lease, pinned, plan.chunks, plan.warnings)

    def work(self, lease: Lease, check: Callable[[], None]) -> Commit:
        spec, attributes = self._inputs(lease.job_id)
        pinned = lease.resolved
        backbone = self._backbones.get(spec.model, pinned["model_revision"], pinned["dtype"])
        start = time.perf_counter()
        made = Generation(backbone, spec, attributes).run(lease.ranges, pinned["batch_size"], check)
        warnings = [
            f"Some samples were made with {name} {value}, not {pinned[name]}, so a repeat may differ by rounding."
            for name, value in _environment(backbone).items()
            if value != pinned[name]
        ]
        return partial(phases.complete_chunk, self._database, lease, made, time.perf_counter() - start, warnings)

    def finish(self, lease: Lease, check: Callable[[], None]) -> Commit:
        conditions = samples.count_by_condition(self._database, lease.job_id)
        totals = {name: sum(counts[name] for counts in conditions.values()) for name in ("samples", "accepted")}
        warnings = [
            f"{short:,} of {counts['samples']:,} samples of {quoted(name)} miss its thresholds and are not accepted."
            for name, counts in conditions.items()
            if (short := counts["samples"] - counts["accepted"])
        ]
        return partial(phases.complete_job, self._database, lease, {**totals, "conditions": conditions}, warnings)


def _environment(backbone: Backbone[Any]) -> dict[str, Any]:
    """What can change the rounding, and is not the same on every worker that may take the job."""
    versions = {"pplm": pplm.__version__, "torch": str(torch.__version__), "transformers": transformers.__version__}
    return {
        "device_name": backbone.provenance.device_name,
        "threads": torch.get_num_threads(),
        "versions": {**versions, "python": platform.python_version()},
    }
