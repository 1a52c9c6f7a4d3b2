"""`pplm api` and `pplm serve`."""

import logging
from _thread import interrupt_main
from contextlib import closing
from functools import partial
from signal import SIGTERM

from pplm.cli.supervisor import Supervisor
from pplm.settings import Settings
from pplm.store.database import Database, when_available
from pplm.store.schema import migrate
from pplm_api.server import Server

log = logging.getLogger(__name__)


def serve_api(settings: Settings, host: str, port: int) -> None:
    _listen(when_available(partial(Server, settings, host, port)))


def serve_all(settings: Settings, host: str, port: int, devices: str | None) -> None:
    with closing(Database(settings)) as database:
        when_available(partial(migrate, database))
    server = when_available(partial(Server, settings, host, port))
    chosen = [device.strip() for device in (devices or settings.device).split(",")]
    if chosen in (["auto"], ["cuda"]):
        from pplm.models.devices import available_devices, choose_device

        choose_device(chosen[0])
        chosen = available_devices()
    with Supervisor(chosen, logging.INFO, on_failure=lambda: interrupt_main(SIGTERM)) as workers:
        _listen(server)
        workers.check()


def _listen(server: Server) -> None:
    log.info("Serving on %s, with its documentation at /docs", server.url)
    server.run()
