"""`pplm api` and `pplm serve`."""

import logging
from _thread import interrupt_main
from contextlib import closing
from functools import partial
from signal import SIGTERM

import click

from pplm.cli.options import start
from pplm.cli.supervisor import Supervisor, chosen_devices, devices_option
from pplm.store.database import Database, when_available
from pplm.store.schema import migrate
from pplm_api.server import Server

log = logging.getLogger(__name__)
_host = click.option("--host", default="127.0.0.1", show_default=True, help="Any other needs PPLM_API_TOKEN.")
_port = click.option("--port", default=8000, show_default=True, type=click.IntRange(0, 65535))


@click.command()
@_host
@_port
def api(host: str, port: int) -> None:
    """Run the API alone."""
    _listen(when_available(partial(Server, start(), host, port)))


@click.command()
@_host
@_port
@devices_option
def serve(host: str, port: int, devices: str | None) -> None:
    """Migrate, then run the API and its workers."""
    settings = start()
    with closing(Database(settings)) as database:
        when_available(partial(migrate, database))
    server = when_available(partial(Server, settings, host, port))
    with Supervisor(
        chosen_devices(devices or settings.device), logging.INFO, on_failure=lambda: interrupt_main(SIGTERM)
    ) as workers:
        _listen(server)
        workers.check()


def _listen(server: Server) -> None:
    log.info("Serving on %s, with its documentation at /docs", server.url)
    server.run()
