"""What routes work with, and the turns that bound how many requests work at once."""

from dataclasses import dataclass, field
from threading import BoundedSemaphore

from flask import current_app, g, request

from pplm.broker import Broker
from pplm.settings import Settings
from pplm.store.database import Database
from pplm_api.openai.watcher import Watcher

TURNS = 16
EXPORTS = 128
# Writing an export holds the interpreter's lock, so more at once would only slow the other routes.
_EXPORT_TURNS = 2


@dataclass(frozen=True)
class Services:
    settings: Settings
    database: Database
    broker: Broker
    watcher: Watcher
    turns: BoundedSemaphore = field(default_factory=lambda: BoundedSemaphore(TURNS))
    export_slots: BoundedSemaphore = field(default_factory=lambda: BoundedSemaphore(EXPORTS))
    export_turns: BoundedSemaphore = field(default_factory=lambda: BoundedSemaphore(_EXPORT_TURNS))


def services() -> Services:
    found: Services = current_app.extensions["pplm"]
    return found


def take_turn() -> None:
    """Wait for a turn. The health checks need none, so that they answer however busy the API is."""
    if request.blueprint != "health":
        services().turns.acquire()
        g.has_turn = True


def end_turn(_: BaseException | None = None) -> None:
    """Give the turn back, which happens before the answer is sent or a job is waited for."""
    if g.pop("has_turn", False):
        services().turns.release()
