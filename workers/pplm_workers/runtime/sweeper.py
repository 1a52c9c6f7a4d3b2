"""Says that its worker is alive, frees expired leases, and wakes the worker when it is idle and there is work."""

import logging
import time
from pathlib import Path

from pplm.errors import Unavailable
from pplm.store.queue.retries import free_expired
from pplm.store.queue.workers import announce
from pplm_workers.worker import Worker

_INTERVAL = 1.0
log = logging.getLogger(__name__)


def sweep(worker: Worker, heartbeat_file: Path | None = None) -> None:
    """Sweep every second until the worker stops."""
    trusted_from = announce_at = 0.0
    lease_seconds = worker.claimant.lease_seconds
    while not worker.stopping.is_set():
        try:
            if time.monotonic() >= announce_at:
                announce(worker.database, worker.profile, lease_seconds + _INTERVAL)
                announce_at = time.monotonic() + lease_seconds / 3
            if time.monotonic() >= trusted_from:
                free_expired(worker.database)
            if not worker.busy:
                worker.ask_for_work()
            worker.broker.prune()
            if heartbeat_file:
                heartbeat_file.touch()
        except Unavailable as error:
            # While the database was away nobody could renew, so give live workers one lease to do so.
            trusted_from = time.monotonic() + _INTERVAL + lease_seconds
            log.warning("%s", error)
        except Exception:
            log.exception("A sweep failed")
        worker.stopping.wait(_INTERVAL)
