"""Deletes the jobs that have expired, and erases what requests have deleted."""

import logging
import time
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


def keep_house(database: Database, stopping: Event) -> None:
    while not stopping.is_set():
        start = time.monotonic()
        try:
            delete_expired(database)
            database.vacuum_if_due()
        except Unavailable as error:
            log.warning("%s", error)
        except Exception:
            log.exception("Deleting expired jobs failed")
        stopping.wait(min(max(_INTERVAL, _REST * (time.monotonic() - start)), 300))
