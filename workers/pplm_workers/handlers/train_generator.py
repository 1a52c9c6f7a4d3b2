"""The three phases of `train_vae` and `train_masked_lm`. Prepare makes the first checkpoint, and Finish measures."""

import time
from collections.abc import Callable
from functools import partial

from pplm.jobs.train_generator.trainer import Run, working_dtype
from pplm.models.loading import LoadedBackbones
from pplm.settings import Settings
from pplm.spec.resolved import Resolved
from pplm.store.database import Database
from pplm.store.queue import phases, training
from pplm.store.queue.leases import Claimant, Lease, others_wait
from pplm.store.results import blobs
from pplm.store.results.blobs import Blob
from pplm_workers.handlers.base import Commit, Handler, environment

# A slice lasts so long, and as long again for each so many bytes of weights, since those take time to write.
# It does without that extra time if a more urgent job waits, to which it then leaves the memory too.
SLICE_SECONDS = 20.0
_SLICE_BYTES = 40 * 2**20
_PROGRESS_SECONDS = 2.0


class GeneratorHandler(Handler):
    long_phases = ("finish",)

    def __init__(self, database: Database, backbones: LoadedBackbones, settings: Settings) -> None:
        super().__init__(database, backbones, settings)
        self._device = backbones.device
        self._claimant = Claimant("", settings.models, self._device.type, settings.lease_seconds)
        self._last: dict[Blob, Run] = {}  # the run whose checkpoint it wrote last, which it then need not read

    def release(self) -> None:
        self._last.clear()
        self._parsed.cache_clear()

    def prepare(self, lease: Lease, raise_if_cancelled: Callable[[], None]) -> Commit:
        run = Run.begin(self._spec(lease), self._device)
        dtype = str(working_dtype(self._device)).removeprefix("torch.")
        pinned: Resolved = run.network.about["origin"] | {"device": self._device.type, "dtype": dtype}
        pinned, checkpoint = pinned | environment(self._device), self._store(lease, run, raise_if_cancelled)
        return partial(phases.complete_prepare, self._database, lease, pinned, [[]], run.objective.warnings, checkpoint)

    def work(self, lease: Lease, raise_if_cancelled: Callable[[], None]) -> Commit:
        run = self._resumed(lease, raise_if_cancelled)
        size = sum(weight.nbytes for weight in run.network.parameters())
        start, first, seconds = time.monotonic(), run.step, SLICE_SECONDS * (1 + size / _SLICE_BYTES)
        while True:
            run.advance(min(_PROGRESS_SECONDS, seconds), raise_if_cancelled)
            spent = time.monotonic() - start
            reached = training.Reached(run.step, list(run.curve), spent / (run.step - first))
            gives_way = spent >= SLICE_SECONDS and others_wait(self._database, self._claimant, lease, False)
            if gives_way or spent >= seconds or run.step == run.spec.steps:
                return partial(
                    training.complete_slice, self._database, lease, self._store(lease, run, raise_if_cancelled), reached
                )
            training.note_progress(self._database, lease, reached)

    def finish(self, lease: Lease, raise_if_cancelled: Callable[[], None]) -> Commit:
        run = self._resumed(lease, raise_if_cancelled)
        metrics, warnings = run.report(raise_if_cancelled)
        weights = blobs.write_blob(self._database, lease, run.network.to_bytes(), raise_if_cancelled)
        outcome = run.spec.name, weights, run.network.facts(), metrics, warnings
        return partial(training.complete_generator, self._database, lease, *outcome)

    def _resumed(self, lease: Lease, raise_if_cancelled: Callable[[], None]) -> Run:
        blob = blobs.blob_of_job(self._database, lease)
        run = self._last.get(blob)
        self._last.clear()  # a step that does not complete leaves the run ahead of its checkpoint
        return run or Run.resume(
            self._spec(lease), self._device, blobs.read_blob(self._database, blob, raise_if_cancelled)
        )

    def _store(self, lease: Lease, run: Run, raise_if_cancelled: Callable[[], None]) -> Blob:
        blob = blobs.write_blob(self._database, lease, run.checkpoint(), raise_if_cancelled)
        self._last = {blob: run}
        return blob
