"""What a worker does with a message: claim one step, run it, and settle its lease whatever happens.

The step of a job that shares its batch brings in those of others like it.
"""

import logging
import os
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from threading import Event

import torch
from tenacity import Retrying, retry_if_exception_type, stop_when_event_set, wait_fixed

from pplm import logs
from pplm.broker import Broker
from pplm.errors import DiskFull, NotFound, PplmError, Unavailable, WorkerFault
from pplm.jobs.pipelines import PIPELINES
from pplm.jobs.registry import kind_of
from pplm.models.devices import device_name, is_usable
from pplm.models.loading import LoadedBackbones
from pplm.models.memory import is_out_of_memory, total_memory
from pplm.models.pretrained.folders import folder_fingerprint
from pplm.settings import Settings
from pplm.spec.worker import WorkerProfile
from pplm.store.database import Database
from pplm.store.queue import declines, leases, retries, workers
from pplm.store.queue.leases import Claimant, Lease, LeaseLost
from pplm.store.results.blobs import clear_discarded
from pplm.store.results.models import read_model
from pplm.version import __version__
from pplm_workers.handler import Handler
from pplm_workers.results import Commit
from pplm_workers.runtime.heartbeat import Heartbeat, Stopping
from pplm_workers.shared_batch import SharedBatch, SharedHeartbeat

PREPARE_SECONDS = 45.0
CHUNK_SECONDS = 45.0  # of generating, before it looks for more urgent jobs
TURN_SECONDS = 10.0  # of a long step, before it looks for jobs that wait
_MOST_PAUSED = 3  # past which only more urgent jobs are served
log = logging.getLogger(__name__)


class Worker:
    def __init__(self, settings: Settings, database: Database, broker: Broker, name: str | None = None) -> None:
        self.database, self.broker = database, broker
        self.backbones = LoadedBackbones(
            settings.device, settings.dtype, partial(read_model, database, settings.models)
        )
        name = name or f"{os.getpid()}@{socket.gethostname()}"
        self.claimant = Claimant(name, settings.models, self.backbones.device.type, settings.lease_seconds)
        self._dtype, self._threads, self._started_at = settings.dtype, torch.get_num_threads(), datetime.now(UTC)
        self.stopping = Event()
        self.busy = False
        self.unfit = ""  # why it can take no more work, and must exit
        self.heartbeat: Heartbeat | None = None  # of the step in hand
        self.handler = Handler(database, self.claimant, self.backbones, settings)
        self._paused = 0  # long steps, each within the one before
        self._gave_way: Lease | None = None  # the first of a shared batch that has ended for other jobs' sake

    @property
    def profile(self) -> WorkerProfile:
        device, folders = self.backbones.device, dict[str, str]()
        for model in self.claimant.models:
            with suppress(OSError):  # which loading the model will report
                folders |= {model: folder_fingerprint(model)} if Path(model).is_dir() else {}
        return WorkerProfile(
            name=self.claimant.name,
            models=list(self.claimant.models),
            device=str(device),
            device_name=device_name(device),
            threads=self._threads,
            version=__version__,
            dtype=self._dtype,
            memory_bytes=total_memory(device),
            folders=folders,
            started_at=self._started_at,
        )

    def look_around(self) -> None:
        """Find what to leave to the other workers."""
        self.claimant.standing = workers.standing(self.database, self.claimant.name) or self.claimant.standing

    def work(self) -> None:
        """The one Celery task."""
        self.busy = True
        try:
            if self.stopping.is_set() or self.unfit:
                return
            if lease := leases.claim(self.database, self.claimant, self.backbones.names(), self._gave_way):
                self._take_up(lease)
                # A plan or a merge adds many chunks at once, and the slowest worker to start holds up a whole round.
                others = 0 if lease.phase == "work" else self.claimant.standing.others
                self.ask_for_work(min(1 + others, leases.count_pending(self.database, lease)) if others else 1)
                if lease.phase == "finish":
                    clear_discarded(self.database)
        except Unavailable as error:
            log.warning("%s", error)
        finally:
            self.busy, self.heartbeat = False, None

    def ask_for_work(self, messages: int = 1) -> None:
        if model := leases.claimable_model(self.database, self.claimant):
            for _ in range(max(1, messages)):
                self.broker.wake(model)

    def _take_up(self, lease: Lease) -> None:
        self._gave_way = None
        self.handler.make_room(lease)
        (self._run_shared if lease.shares_batch else self._run)(lease)

    def _run(self, lease: Lease) -> None:
        with Heartbeat(self.database, lease, self.claimant.lease_seconds, self.stopping) as self.heartbeat:
            raise_if_cancelled = self.heartbeat.raise_if_cancelled
            if lease.phase in PIPELINES[lease.kind].long_phases:
                raise_if_cancelled = self._pausing(self.heartbeat, TURN_SECONDS, takes_turns=True)
            elif lease.phase == "work" and kind_of(lease.kind).decodes:
                # A batch is sized to the whole memory, so a second one joins it only if it must.
                raise_if_cancelled = self._pausing(self.heartbeat, CHUNK_SECONDS, takes_turns=False)
            elif lease.phase == "prepare":
                raise_if_cancelled = self._giving_way(self.heartbeat)
            self._settle(self.heartbeat, lease, partial(self.handler.run, lease, raise_if_cancelled), time.monotonic())

    def _giving_way(self, heartbeat: Heartbeat) -> Callable[[], None]:
        """A `raise_if_cancelled` that also stops a long step for a more urgent job. A plan has no chunks to end."""
        look_at = time.monotonic() + PREPARE_SECONDS

        def raise_if_cancelled() -> None:
            nonlocal look_at
            heartbeat.raise_if_cancelled()
            if time.monotonic() >= look_at:
                with suppress(Unavailable):
                    if leases.others_wait(self.database, self.claimant, heartbeat.lease, counts_equals=False):
                        raise Stopping
                look_at = time.monotonic() + 1

        return raise_if_cancelled

    def _pausing(self, heartbeat: Heartbeat, after: float, *, takes_turns: bool) -> Callable[[], None]:
        """A `raise_if_cancelled` that now and then serves other jobs, while the step keeps its lease and its work.

        takes_turns: whether jobs of the same priority are served too.
        """
        due = time.monotonic() + after

        def raise_if_cancelled() -> None:
            nonlocal due
            if time.monotonic() >= due:
                self._serve_others(heartbeat, takes_turns)
                due = time.monotonic() + TURN_SECONDS
            heartbeat.raise_if_cancelled()

        return raise_if_cancelled

    def _serve_others(self, paused: Heartbeat, takes_turns: bool) -> None:
        """Run the steps of more urgent jobs until there are none, and those of equals for a turn."""
        end = time.monotonic() + TURN_SECONDS
        gpus = [self.backbones.device] if self.backbones.device.type == "cuda" else []
        self._paused += 1
        try:
            while not self.unfit:
                paused.raise_if_cancelled()
                counts_equals = takes_turns and time.monotonic() < end and self._paused <= _MOST_PAUSED
                names = self.backbones.names()
                if not (lease := leases.claim_during(self.database, self.claimant, names, paused.lease, counts_equals)):
                    return
                # The paused step may be in the middle of seeded draws, with gradients off.
                with torch.random.fork_rng(gpus), torch.enable_grad():
                    self._take_up(lease)
        except Unavailable as error:
            log.warning("%s", error)
        finally:
            self.heartbeat, self._paused = paused, self._paused - 1

    def _run_shared(self, first: Lease) -> None:
        with SharedHeartbeat(self.database, first, self.claimant.lease_seconds, self.stopping) as heartbeat:
            self.heartbeat, settle = heartbeat, partial(self._settle, heartbeat)
            batch = SharedBatch(self.database, self.claimant, self.handler, heartbeat, settle)
            try:
                with suppress(Stopping), logs.about(worker=self.claimant.name):
                    batch.run(interrupts_a_step=self._paused > 0)
            finally:
                self._gave_way = first if batch.gives_way else None
                for lease in heartbeat.held.values():
                    with suppress(LeaseLost):
                        leases.hand_back(self.database, lease)

    def _settle(self, heartbeat: Heartbeat, lease: Lease, step: Callable[[], Commit | None], start: float) -> bool:
        """Run a step and settle its lease. Returns whether the step goes on, as one does that gives no commit."""
        name = f"The {lease.phase} step"
        about = {"job_id": lease.job_id, "phase": lease.phase, "chunk": lease.chunk}
        with logs.about(**about, worker=self.claimant.name), suppress(LeaseLost):
            try:
                if (commit := step()) is None:
                    return True
                self._commit(commit, lease, heartbeat)
                log.info("%s is done, in %.1f s", name, time.monotonic() - start)
            except (LeaseLost, NotFound):
                log.info("%s is dropped: the job has ended, or another worker has the step", name)
            except (Stopping, Unavailable):
                log.info("%s is handed back", name)
                self._commit(lambda: leases.hand_back(self.database, lease), lease, heartbeat)
            except WorkerFault as error:
                log.warning("%s is handed back: %s", name, error)
                self._decline(lease, error)
            except PplmError as error:
                log.info("%s failed: %s", name, error)
                leases.fail(self.database, lease, error)
            except Exception as error:
                log.exception("%s raised an error", name)
                self._count_error(lease, error)
        return False

    def _decline(self, lease: Lease, error: PplmError) -> None:
        if error.code == "out_of_memory" and self._paused:  # and may fit once the paused step has ended
            error = WorkerFault(str(error), error.code, passes_in=CHUNK_SECONDS)
        declines.decline(self.database, lease, error)
        self.look_around()

    def _count_error(self, lease: Lease, error: Exception) -> None:
        cause = f"A worker met {type(error).__name__}: {error}. Its log has more. Mend that, then resume the job."
        failure = PplmError(cause, "out_of_memory" if is_out_of_memory(error) else "worker_error")
        if is_usable(self.backbones.device):
            return self._decline(lease, failure)
        try:
            retries.retry_or_fail(self.database, lease, failure)
        finally:
            self.unfit = "Its device no longer works."

    def _commit(self, commit: Commit, lease: Lease, heartbeat: Heartbeat) -> None:
        """Run a transaction, waiting out a database that is away so that finished work is not done again.

        The lease's token keeps that safe.
        """

        def attempt() -> None:
            heartbeat.checks += 1  # waiting is no stall
            try:
                commit()
            except Unavailable as error:
                log.warning("%s", error)
                if isinstance(error, DiskFull):
                    # It will not mend itself, so say so if there is room for that much.
                    with suppress(Unavailable):
                        leases.fail(self.database, lease, DiskFull(f"{error} Then resume the job."))
                        raise LeaseLost from error
                raise

        stop = stop_when_event_set(self.stopping)
        Retrying(retry=retry_if_exception_type(Unavailable), wait=wait_fixed(1), stop=stop, reraise=True)(attempt)
