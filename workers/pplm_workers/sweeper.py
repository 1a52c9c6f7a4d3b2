"""Frees expired leases, and wakes its own worker when that is idle and there is work for it."""

import logging
import time
from pathlib import Path

from pplm.errors import Unavailable
from pplm.store.leases import free_expired
from pplm_workers.worker import Worker

_INTERVAL = 1.0
log = logging.getLogger(__name__)


def sweep(worker: Worker, heartbeat_file: Path | None = None) -> None:
    """Runs until the worker stops."""
    trusted_from = 0.0
    while not worker.stopping.is_set():
        try:
            if time.monotonic() >= trusted_from and (freed := free_expired(worker.database)):
                log.warning("Freed %d expired leases", freed)
            if not worker.busy:
                worker.ask_for_work()
            worker.broker.prune()
            if heartbeat_file:
                heartbeat_file.touch()
        except Unavailable as error:
            # While the database was away nobody could renew, so give live workers one lease to do so.
            trusted_from = time.monotonic() + _INTERVAL + worker.claimant.lease_seconds
            log.warning("%s", error)
        except Exception:
            log.exception("A sweep failed")
        worker.stopping.wait(_INTERVAL)
