"""The three phases of a `synthesize` job. Its chunks run one after another, since each depends on those before it."""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from pplm.errors import Unavailable
from pplm.jobs.synthesize.dataset import build_synthesized
from pplm.jobs.synthesize.spec import SynthesizeSpec
from pplm.jobs.synthesize.synthesizer import Synthesizer
from pplm.models.base import Backbone
from pplm.models.loading import LoadedBackbones
from pplm.models.memory import total_memory
from pplm.settings import Settings
from pplm.spec.resolved import Resolved
from pplm.spec.sample import Sample
from pplm.store.database import Database
from pplm.store.queue import jobs, phases
from pplm.store.queue.checkpoints import read_checkpoints
from pplm.store.queue.leases import Lease
from pplm.store.queue.requests import read_states
from pplm.store.results import samples
from pplm_workers.handlers.base import (
    Commit,
    Handler,
    drift_warnings,
    environment,
    pinned_backbone,
    provenance,
)
from pplm_workers.handlers.build_dataset import store_dataset
from pplm_workers.runtime.headroom import within_memory

_KEPT_MEMORY_SHARE = 1 / 8  # for the synthesizers that wait for their jobs' next chunks


@dataclass(frozen=True)
class _Kept:
    """A job's synthesizer, which has replayed the stored records up to and including `chunk`."""

    synthesizer: Synthesizer
    backbone: Backbone[Any]
    chunk: int


class SynthesizeHandler(Handler):
    long_phases = ("finish",)

    def __init__(self, database: Database, backbones: LoadedBackbones, settings: Settings) -> None:
        super().__init__(database, backbones, settings)
        self._kept: dict[str, _Kept] = {}  # by job
        backbones.before_unloading.append(self._kept.clear)

    def prepare(self, lease: Lease, raise_if_cancelled: Callable[[], None]) -> Commit:
        spec: SynthesizeSpec = self._spec(lease)
        backbone = self._backbones.for_spec(spec, raise_if_cancelled)
        synthesizer = self._caught_up(lease, backbone, raise_if_cancelled)
        plan = synthesizer.plan(raise_if_cancelled)
        pinned: Resolved = {**provenance(backbone), "batch_size": plan.batch_size}
        commit = partial(phases.complete_prepare, self._database, lease, pinned, [[]], plan.warnings)
        return partial(self._commit_and_keep, commit, lease, _Kept(synthesizer, backbone, lease.chunk))

    def work(self, lease: Lease, raise_if_cancelled: Callable[[], None]) -> Commit:
        with pinned_backbone(self._backbones, lease) as backbone:
            synthesizer, start = self._caught_up(lease, backbone, raise_if_cancelled), time.perf_counter()
            chunk = synthesizer.draw(lease.resolved["batch_size"], raise_if_cancelled)
            synthesizer.replay(chunk.record)
            seconds = time.perf_counter() - start
        warnings = [*drift_warnings(lease.resolved, environment(backbone.device)), *chunk.warnings]
        made = chunk.samples, chunk.record, synthesizer.is_done, seconds, warnings
        commit = partial(phases.complete_sequential_chunk, self._database, lease, *made)
        return partial(self._commit_and_keep, commit, lease, _Kept(synthesizer, backbone, lease.chunk))

    def finish(self, lease: Lease, raise_if_cancelled: Callable[[], None]) -> Commit:
        return within_memory(partial(self._finish, lease), raise_if_cancelled)

    def _finish(self, lease: Lease, raise_if_cancelled: Callable[[], None]) -> Commit:
        spec: SynthesizeSpec = self._spec(lease)
        job = jobs.get_job(self._database, lease.job_id)

        def stored() -> Iterator[Sample]:
            for page in samples.read_in_order(self._database, job.id, job.progress.done):
                raise_if_cancelled()
                yield from page

        if "preview_of" in lease.resolved:  # which leaves no dataset behind
            counts = Counter(sample.condition for sample in stored())
            conditions = {label: {"samples": counts[label], "accepted": counts[label]} for label in spec.labels}
            result = {"samples": counts.total(), "accepted": counts.total(), "conditions": conditions}
            return partial(phases.complete_job, self._database, lease, result)
        with pinned_backbone(self._backbones, lease) as backbone:
            tally = self._caught_up(lease, backbone, raise_if_cancelled)
        built = build_synthesized(spec, job.id, stored(), tally, raise_if_cancelled)
        return store_dataset(self._database, lease, built, spec, {job.id: job.resolved}, raise_if_cancelled)

    def _caught_up(self, lease: Lease, backbone: Backbone[Any], raise_if_cancelled: Callable[[], None]) -> Synthesizer:
        """The job's synthesizer, once it has replayed every stored record that it lacked."""
        kept = self._kept.pop(lease.job_id, None)
        if kept is None or kept.backbone is not backbone:
            kept = _Kept(Synthesizer(backbone, self._spec(lease)), backbone, 0)
        for record in read_checkpoints(self._database, lease.job_number, after=kept.chunk):
            raise_if_cancelled()
            kept.synthesizer.replay(record)
        return kept.synthesizer

    def _commit_and_keep(self, commit: Commit, lease: Lease, kept: _Kept) -> None:
        """A synthesizer whose last chunk was not stored is ahead of the job, so only one that commits is kept."""
        commit()
        with suppress(Unavailable):
            for job_id, state in read_states(self._database, list(self._kept)).items():
                if not state.is_active:
                    del self._kept[job_id]
        # Jobs take turns, so making room for this one would only make the next one replay too.
        held = sum(each.synthesizer.memory_bytes for each in self._kept.values())
        if held < _KEPT_MEMORY_SHARE * total_memory(torch.device("cpu")):
            self._kept[lease.job_id] = kept
