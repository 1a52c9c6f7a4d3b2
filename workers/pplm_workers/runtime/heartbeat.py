"""Renews a lease from claim to commit, and tells the work when to stop."""

import logging
from threading import Event, Thread, get_ident
from typing import Self

from pplm.errors import Unavailable
from pplm.store.database import Database
from pplm.store.queue.leases import Lease, LeaseLost, renew

log = logging.getLogger(__name__)


class Stopping(Exception):
    """The worker has been asked to shut down."""


class Heartbeat:
    def __init__(self, database: Database, lease: Lease, seconds: float, stopping: Event) -> None:
        self._database, self.lease, self._seconds, self._stopping = database, lease, seconds, stopping
        self.thread = get_ident()  # that does the work
        self.checks = 0
        self._lost, self._over = Event(), Event()

    def __enter__(self) -> Self:
        Thread(target=self._beat, name="heartbeat", daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._over.set()

    def raise_if_cancelled(self) -> None:
        """Raise if the lease is lost or the worker is stopping. The work calls it between tokens."""
        self.checks += 1
        if self._lost.is_set():
            raise LeaseLost
        if self._stopping.is_set():
            raise Stopping

    def _beat(self) -> None:
        # At least once a second, since a failed renewal is also how a cancel arrives.
        while not self._over.wait(min(self._seconds / 4, 1)):
            try:
                if not renew(self._database, self.lease, self._seconds):
                    self._lost.set()
                    return
            except Unavailable as error:
                log.warning("Could not renew the lease: %s", error, extra={"job_id": self.lease.job_id})
