"""Says that its worker is alive, tidies up after others, and wakes the worker when it is idle and there is work."""

import logging
import time
from collections.abc import Callable
from pathlib import Path

from pplm.errors import Unavailable
from pplm.store.queue.declines import abandoned, fail_abandoned
from pplm.store.queue.fleet import RESTART_LEASES
from pplm.store.queue.retries import free_expired
from pplm.store.queue.workers import announce
from pplm.store.schema import has_moved
from pplm_workers.worker import Worker

_INTERVAL = 1.0
log = logging.getLogger(__name__)


class Sweeper:
    def __init__(
        self, worker: Worker, heartbeat_file: Path | None = None, share: Callable[[], None] | None = None
    ) -> None:
        """share: divides the worker's GPU among those that use it now."""
        self._worker, self._heartbeat_file, self._share = worker, heartbeat_file, share
        self._trusted_from = self._announce_at = 0.0
        self._abandoned: dict[int, float] = {}  # since when, by job

    def run(self) -> None:
        """Sweep every second until the worker stops."""
        while not self._worker.stopping.wait(_INTERVAL):
            self.sweep()

    def sweep(self) -> None:
        worker = self._worker
        try:
            if has_moved(worker.database):
                worker.unfit = "Another release has migrated the database. Upgrade pplm."
                return
            self._announce()
            if time.monotonic() >= self._trusted_from:
                worker.look_around()
                free_expired(worker.database)
                self._fail_abandoned()
            if not worker.busy:
                worker.ask_for_work()
            worker.broker.prune()
            if self._heartbeat_file:
                self._heartbeat_file.touch()
        except Unavailable as error:
            # While the database was away nobody could renew, so give live workers one lease to do so.
            self._trusted_from = time.monotonic() + _INTERVAL + worker.claimant.lease_seconds
            self._abandoned.clear()
            log.warning("%s", error)
        except Exception:
            log.exception("A sweep failed")

    def _announce(self) -> None:
        worker, seconds = self._worker, self._worker.claimant.lease_seconds
        if time.monotonic() >= self._announce_at:
            if self._share:
                self._share()
            announce(worker.database, worker.profile, seconds + _INTERVAL)
            self._announce_at = time.monotonic() + seconds / 3

    def _fail_abandoned(self) -> None:
        """Only after a while, since a worker that can run such a job may be restarting."""
        worker, now = self._worker, time.monotonic()
        self._abandoned = {number: self._abandoned.get(number, now) for number in abandoned(worker.database)}
        due = now - RESTART_LEASES * worker.claimant.lease_seconds
        fail_abandoned(worker.database, [number for number, since in self._abandoned.items() if since <= due])
