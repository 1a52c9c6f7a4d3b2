"""Serves the application with Waitress, calls the webhooks and deletes what has expired."""

import gc
import sys
from threading import Event, Thread
from typing import Any, cast

from waitress.server import BaseWSGIServer, create_server

from pplm.errors import PplmError, invalid, quoted
from pplm.settings import Settings
from pplm.spec import limits
from pplm_api.access import is_loopback
from pplm_api.app import create_app
from pplm_api.connections import AHEAD_BYTES, CONNECTIONS, SILENT_SECONDS, Channel, Dispatcher
from pplm_api.housekeeping import repeat, tidy
from pplm_api.webhooks import send_due

_STOP_SECONDS = 5
_WEBHOOK_SECONDS = 1  # between looks, while no call is due


class Server:
    """The API's HTTP server, which listens from the moment that it is made."""

    def __init__(self, settings: Settings, host: str, port: int) -> None:
        if not settings.api_token and not is_loopback(host):
            raise invalid("--host", f"{quoted(host)} is open to other machines. Set PPLM_API_TOKEN, or use 127.0.0.1.")
        app = create_app(settings)
        self._services = app.extensions["pplm"]
        sockets: dict[int, Any] = {}
        try:
            self._server = create_server(
                app,
                sockets,
                _dispatcher=cast(Any, Dispatcher()),
                host=host,
                port=port,
                connection_limit=2 * CONNECTIONS,
                channel_timeout=SILENT_SECONDS,
                outbuf_high_watermark=AHEAD_BYTES,
                channel_request_lookahead=1,
                asyncore_use_poll=True,
                # Flask refuses a body that is a little too large, once it has arrived. Waitress hangs up on a far
                # larger one at once, and a client that is still sending may then never read why.
                max_request_body_size=limits.BATCH_FILE_BYTES + limits.BODY_BYTES,
            )
        except (OSError, ValueError) as error:
            raise PplmError(f"Cannot listen on {host} port {port}: {error}. Change --host or --port.") from error
        listeners: list[Any] = [each for each in sockets.values() if isinstance(each, BaseWSGIServer)]
        for listener in listeners:
            listener.channel_class = Channel
        self.url = f"http://{f'[{host}]' if ':' in host else host}:{listeners[0].effective_port}"

    def run(self) -> None:
        """Serve until interrupted."""
        # At the usual threshold, most of the time that a large job takes to parse goes to the collector.
        gc.set_threshold(100_000)
        # A poll gives up the interpreter's lock dozens of times, and waits this long for an export to give it back.
        sys.setswitchinterval(0.0005)
        settings, database, stopping = self._services.settings, self._services.database, Event()
        sending = (lambda: 0 if send_due(settings, database) else _WEBHOOK_SECONDS), stopping
        Thread(target=repeat, args=sending, name="webhooks", daemon=True).start()
        keeper = Thread(target=repeat, args=(lambda: tidy(database), stopping), name="housekeeping", daemon=True)
        keeper.start()
        try:
            self._server.run()
        finally:
            stopping.set()
            keeper.join(_STOP_SECONDS)
            database.close(may_vacuum=True)
