"""Serves the application with Waitress."""

from typing import Any, cast

from waitress.channel import HTTPChannel
from waitress.server import BaseWSGIServer, create_server
from waitress.task import ErrorTask

from pplm.errors import PplmError, invalid, quoted
from pplm.settings import Settings
from pplm.spec import limits
from pplm_api import problems
from pplm_api.access import is_loopback
from pplm_api.app import create_app
from pplm_api.services import THREADS


class _ProblemTask(ErrorTask):
    """For the requests that Waitress refuses before Flask sees them."""

    def execute(self) -> None:
        error = cast(Any, self.request).error
        body = problems.http_problem(error.code, f"Fix the request: {error.body}").model_dump_json().encode()
        self.status = f"{error.code} {error.reason}"
        self.response_headers = [*self.response_headers, ("Content-Type", problems.MEDIA_TYPE)]
        self.set_close_on_finish()
        self.content_length = len(body)
        self.write(body)


class _Channel(HTTPChannel):
    error_task_class = _ProblemTask


class Server:
    """Listens from the moment that it is made."""

    def __init__(self, settings: Settings, host: str, port: int) -> None:
        if not settings.api_token and not is_loopback(host):
            raise invalid("--host", f"{quoted(host)} is open to other machines. Set PPLM_API_TOKEN, or use 127.0.0.1.")
        app = create_app(settings)
        sockets: dict[int, Any] = {}
        try:
            # Flask refuses a body that is a little too large, once it has arrived. Waitress hangs up on a far larger
            # one at once, and a client that is still sending may then never read why.
            most = 4 * limits.BODY_BYTES
            self._server = create_server(
                app, sockets, host=host, port=port, threads=THREADS, max_request_body_size=most
            )
        except (OSError, ValueError) as error:
            raise PplmError(f"Cannot listen on {host} port {port}: {error}. Change --host or --port.") from error
        listeners: list[Any] = [each for each in sockets.values() if isinstance(each, BaseWSGIServer)]
        for listener in listeners:
            listener.channel_class = _Channel
        self.url = f"http://{f'[{host}]' if ':' in host else host}:{listeners[0].effective_port}"

    def run(self) -> None:
        """Until interrupted."""
        self._server.run()
