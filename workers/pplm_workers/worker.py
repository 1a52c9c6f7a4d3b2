"""What a worker does with a message: claim one step, run it, and settle its lease whatever happens."""

import logging
import os
import socket
import time
from contextlib import suppress
from threading import Event

from pplm.backbones.loading import LoadedBackbones
from pplm.broker import Broker
from pplm.errors import NotFound, PplmError, Unavailable
from pplm.settings import Settings
from pplm.store import leases
from pplm.store.database import Database
from pplm.store.leases import Claimant, Lease, LeaseLost
from pplm_workers.generate import GenerateHandler
from pplm_workers.handler import Commit
from pplm_workers.heartbeat import Heartbeat, Stopping
from pplm_workers.train_classifier import ClassifierHandler

log = logging.getLogger(__name__)


class Worker:
    def __init__(self, settings: Settings, database: Database, broker: Broker) -> None:
        self.database, self.broker = database, broker
        self.backbones = LoadedBackbones(settings.device, settings.dtype)
        name = f"{os.getpid()}@{socket.gethostname()}"
        self.claimant = Claimant(name, settings.models, self.backbones.device.type, settings.lease_seconds)
        self.stopping = Event()
        self.busy = False
        self._handlers = {
            "generate": GenerateHandler(database, self.backbones, settings.cuda_graphs),
            "train_classifier": ClassifierHandler(database, self.backbones),
        }

    def work(self) -> None:
        """The one Celery task."""
        self.busy = True
        try:
            if not self.stopping.is_set() and (
                lease := leases.claim(self.database, self.claimant, self.backbones.names())
            ):
                with suppress(LeaseLost):
                    self._run(lease)
                self.ask_for_work()
        except Unavailable as error:
            log.warning("%s", error)
        finally:
            self.busy = False

    def ask_for_work(self) -> None:
        if model := leases.claimable_model(self.database, self.claimant):
            self.broker.wake(model)

    def _run(self, lease: Lease) -> None:
        step, start = f"job {lease.job_id}: {lease.phase} step {lease.chunk}", time.monotonic()
        with Heartbeat(self.database, lease, self.claimant.lease_seconds, self.stopping) as heartbeat:
            try:
                commit = getattr(self._handlers[lease.kind], lease.phase)(lease, heartbeat.check)
                self._insist(commit)
                log.info("%s done in %.1f s", step, time.monotonic() - start)
            except (LeaseLost, NotFound):
                log.info("%s dropped: the job has ended, or another worker has the step", step)
            except (Stopping, Unavailable):
                log.info("%s handed back", step)
                self._insist(lambda: leases.hand_back(self.database, lease))
            except PplmError as error:
                log.info("%s failed: %s", step, error)
                leases.fail(self.database, lease, error)
            except Exception as error:
                log.exception("%s raised an error", step)
                cause = (
                    f"A worker met {type(error).__name__}: {error}. Its log has more. Mend that, then resume the job."
                )
                leases.retry_or_fail(self.database, lease, PplmError(cause, "worker_error"))

    def _insist(self, commit: Commit) -> None:
        """Waits out a database that is away, so that finished work is not done again. The token keeps this safe."""
        while True:
            try:
                return commit()
            except Unavailable as error:
                log.warning("%s", error)
                if self.stopping.wait(1):
                    raise
