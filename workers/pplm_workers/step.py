"""A step of a pipeline under a lease. Whatever it stores raises LeaseLost if the lease has gone."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

from pplm.errors import Unavailable
from pplm.jobs.deployment import Deployment
from pplm.jobs.pipeline import Step, environment
from pplm.models.base import Backbone
from pplm.models.loading import LoadedBackbones
from pplm.settings import Settings
from pplm.spec.sample import Sample
from pplm.store.database import Database
from pplm.store.deployment import StoredDeployment
from pplm.store.queue import checkpoints, phases, workers
from pplm.store.queue.leases import Claimant, Lease, others_wait
from pplm.store.results import batches, blobs, samples
from pplm.writers.remote.server import RemoteServer

_SECONDS_BETWEEN_STORES = 0.5


class LeasedStep(Step):
    def __init__(
        self,
        database: Database,
        claimant: Claimant,
        backbones: LoadedBackbones,
        settings: Settings,
        lease: Lease,
        raise_if_cancelled: Callable[[], None],
    ) -> None:
        super().__init__(lease.job_id, lease.resolved, backbones, lease.chunk, lease.in_batch)
        self.lease, self._database, self._claimant, self._settings = lease, database, claimant, settings
        self._raise_if_cancelled, self._has_used_model = raise_if_cancelled, False
        self._unstored: list[Sample] = []
        self._timed_from = self._tried_at = time.perf_counter()

    def seconds(self) -> float:
        """The time that the job's pace does not count yet."""
        return time.perf_counter() - self._timed_from

    def backbone(self) -> Backbone[Any]:
        backbone = super().backbone()
        if not self._has_used_model:
            self._has_used_model, self._timed_from = True, time.perf_counter()  # loading is no part of the pace
        return backbone

    def raise_if_model_changed(self) -> None:
        """Weights are mapped from their files, so what was made while those changed must not be stored."""
        if self._has_used_model:
            self.backbone()

    def raise_if_cancelled(self) -> None:
        self._raise_if_cancelled()
        if self._unstored and time.perf_counter() >= self._tried_at + _SECONDS_BETWEEN_STORES:
            self.raise_if_model_changed()
            # They are kept for the next try. Only the chunk's last transaction waits for the database.
            with suppress(Unavailable):
                phases.add_samples(self._database, self.lease, self._unstored, self.seconds(), self.drift_warnings())
                self._unstored, self._timed_from = [], time.perf_counter()
            self._tried_at = time.perf_counter()

    def is_awaited(self) -> bool:
        return others_wait(self._database, self._claimant, self.lease, counts_equals=False)

    def others_could_run(self, model: str | None) -> bool:
        return workers.others_could_run(self._database, self._claimant.name, self.lease.job_number, model)

    @cached_property
    def deployment(self) -> Deployment:
        return StoredDeployment(self._database, self._claimant.models)

    def samples(self) -> Iterator[Sample]:
        for page in samples.read_in_order(self._database, self.job_id):
            self.raise_if_cancelled()
            yield from page

    def show_samples(self, samples: Sequence[Sample]) -> None:
        self._unstored += samples

    def show_progress(self, done: int, curve: Sequence[Mapping[str, float]], seconds_left: float) -> None:
        phases.show_progress(self._database, self.lease, done, curve, seconds_left)

    def checkpoints(self, after: int = -1) -> Iterator[bytes]:
        return checkpoints.read_checkpoints(self._database, self.lease.job_number, after)

    def save_checkpoint(self, number: int, content: bytes) -> None:
        checkpoints.write_checkpoint(self._database, self.lease, number, content)

    def checkpoint(self, number: int) -> bytes | None:
        return checkpoints.read_checkpoint(self._database, self.lease.job_number, number)

    def state(self) -> bytes | None:
        blob = blobs.blob_of_job(self._database, self.lease)
        return blob and blobs.read_blob(self._database, blob, self.raise_if_cancelled)

    def remote_server(self) -> RemoteServer:
        return RemoteServer.of(self._settings)

    def drift_warnings(self) -> list[str]:
        """A sentence for each way in which a chunk's environment is not the one that the plan pinned."""
        own = environment(self.backbones.device) if self.lease.phase == "work" else {}
        return [
            f"Some of the work was done with {name} {value}, not {self.resolved.get(name)}, so a repeat may differ."
            for name, value in own.items()
            if value != self.resolved.get(name, value)
        ]

    def write_blob(self, content: bytes) -> blobs.Blob:
        return blobs.write_blob(self._database, self.lease, content, self.raise_if_cancelled)

    def refuse_lines(self, messages: Mapping[int, str], total: int) -> None:
        batches.refuse_lines(self._database, self.lease, messages, total)
