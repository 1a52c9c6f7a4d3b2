"""The three phases of a `generate` job."""

import time
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any

from pplm.errors import Unavailable
from pplm.jobs.generate.generation import Generation
from pplm.jobs.generate.selection import Shortfall, weak_steering
from pplm.models.base import Backbone
from pplm.models.loading import LoadedBackbones
from pplm.settings import Settings
from pplm.spec.resolved import Resolved
from pplm.spec.sample import Sample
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
from pplm_workers.handlers.batch_lines import plan_without_refused

_SECONDS_BETWEEN_STORES = 0.5


class _EarlySamples:
    """Stores a chunk's samples as they finish, so that they can be read at once and a cancel keeps them."""

    def __init__(self, database: Database, lease: Lease, check_model: Callable[[], None]) -> None:
        """check_model: raises if the samples may come from another model than the job's."""
        self._database, self._lease, self._check_model = database, lease, check_model
        self.unstored: list[Sample] = []
        self._stored_at = self._tried_at = time.perf_counter()

    def seconds(self) -> float:
        """The time that the job's pace does not count yet."""
        return time.perf_counter() - self._stored_at

    def store_if_due(self) -> None:
        if self.unstored and time.perf_counter() >= self._tried_at + _SECONDS_BETWEEN_STORES:
            self._check_model()
            # They are kept for the next try. Only the chunk's last transaction waits for the database.
            with suppress(Unavailable):
                phases.add_samples(self._database, self._lease, self.unstored, self.seconds())
                self.unstored.clear()
                self._stored_at = time.perf_counter()
            self._tried_at = time.perf_counter()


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

    def prepare(self, lease: Lease, raise_if_cancelled: Callable[[], None]) -> Commit:
        spec, pins = self._inputs(lease.job_id)
        backbone = self._backbones.for_spec(spec, raise_if_cancelled)
        generation = self._generation(lease.job_id, backbone)
        if lease.in_batch:
            generation_of = partial(Generation, backbone, attributes=pins, load=self._backbones.get)
            plan = plan_without_refused(self._database, lease, generation, generation_of, raise_if_cancelled)
        else:
            plan = generation.plan(raise_if_cancelled)
        pinned: Resolved = {**provenance(backbone), **self._environment(backbone), "batch_size": plan.batch_size}
        return partial(phases.complete_prepare, self._database, lease, pinned, plan.chunks, plan.warnings)

    def work(self, lease: Lease, raise_if_cancelled: Callable[[], None]) -> Commit:
        pinned = lease.resolved
        with pinned_backbone(self._backbones, lease) as backbone:
            raise_if_cancelled()
            early = _EarlySamples(self._database, lease, partial(self._check_files, lease))

            def between_tokens() -> None:
                raise_if_cancelled()
                early.store_if_due()

            generation = self._generation(lease.job_id, backbone)
            made = generation.run(lease.ranges, pinned["batch_size"], between_tokens, early.unstored.extend)
        warnings = drift_warnings(pinned, self._environment(backbone)) + made.warnings
        if pinned["model_revision"] is None:
            revision = backbone.provenance.model_revision
            warnings.append(f"The job began with no record of its model's files. Some samples are from {revision}.")
        return partial(phases.complete_chunk, self._database, lease, early.unstored, early.seconds(), warnings)

    def _check_files(self, lease: Lease) -> None:
        with pinned_backbone(self._backbones, lease):
            pass

    def finish(self, lease: Lease, raise_if_cancelled: Callable[[], None]) -> Commit:
        counts = samples.count_by_condition(self._database, lease.job_id)
        totals = {name: sum(each[name] for each in counts.values()) for name in ("samples", "accepted")}
        shortfall = Shortfall(spec := self._inputs(lease.job_id)[0])
        if totals["accepted"] < totals["samples"]:
            for page in samples.read_in_order(self._database, lease.job_id, totals["samples"], only_short=True):
                raise_if_cancelled()
                shortfall.add(page)
        conditions = {
            name: each | {"shortfall": dict(shortfall.causes[name])} if name in shortfall.causes else each
            for name, each in counts.items()
        }
        warnings = shortfall.warnings({name: each["samples"] for name, each in counts.items()})
        warnings += weak_steering(spec, samples.some_scores(self._database, lease.job_id))
        return partial(phases.complete_job, self._database, lease, {**totals, "conditions": conditions}, warnings)
