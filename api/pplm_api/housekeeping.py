"""Work beside the requests: repeating a task, deleting the jobs that have expired, and erasing what was deleted."""

import logging
import time
from collections.abc import Callable
from threading import Event

from flask import Response, request

from pplm.errors import Unavailable
from pplm.store.database import Database
from pplm.store.erasure import delete_expired, erase_deleted
from pplm_api.services import services

_INTERVAL = 2
_REST = 50  # times as long as a round took, since it holds up other writers
log = logging.getLogger(__name__)


def erase_after_delete(response: Response) -> Response:
    if request.method == "DELETE" and response.status_code < 300:
        try:
            erase_deleted(services().database, is_urgent=True)
        except Unavailable as error:
            log.warning("What was deleted is not erased yet. %s", error)
    return response


def tidy(database: Database) -> float:
    """Delete what has expired, and return how many seconds to rest."""
    start = time.monotonic()
    delete_expired(database)
    database.vacuum_if_due()
    return min(max(_INTERVAL, _REST * (time.monotonic() - start)), 300)


def repeat(task: Callable[[], float], stopping: Event) -> None:
    """Run a task, which returns how many seconds to rest, until the server stops."""
    while not stopping.is_set():
        rest: float = _INTERVAL
        try:
            rest = task()
        except Unavailable as error:
            log.warning("%s", error)
        except Exception:
            log.exception("A task of the server failed")
        stopping.wait(rest)
