"""What routes work with."""

from dataclasses import dataclass, field
from threading import BoundedSemaphore

from flask import current_app

from pplm.broker import Broker
from pplm.settings import Settings
from pplm.store.database import Database

THREADS = 16
# A paused download holds a thread, so exports may not take them all.
EXPORTS = THREADS // 2


@dataclass(frozen=True)
class Services:
    settings: Settings
    database: Database
    broker: Broker
    export_slots: BoundedSemaphore = field(default_factory=lambda: BoundedSemaphore(EXPORTS))


def services() -> Services:
    found: Services = current_app.extensions["pplm"]
    return found
