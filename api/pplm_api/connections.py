"""Waitress's connections and threads, arranged so that no slow client can keep the health checks waiting."""

import socket
import time
from contextlib import suppress
from typing import Any, cast

from waitress.channel import HTTPChannel
from waitress.task import ErrorTask, ThreadedTaskDispatcher

from pplm_api import problems

CONNECTIONS = 200
SILENT_SECONDS = 300
_OWN_THREADS = {"/healthz": 1, "/readyz": 2}


class _ProblemTask(ErrorTask):
    """The problem response to a request that Waitress refuses before Flask sees it."""

    def execute(self) -> None:
        error = cast(Any, self.request).error
        body = problems.http_problem(error.code, f"Fix the request: {error.body}").model_dump_json().encode()
        self.status = f"{error.code} {error.reason}"
        self.response_headers = [*self.response_headers, ("Content-Type", problems.MEDIA_TYPE)]
        self.set_close_on_finish()
        self.content_length = len(body)
        self.write(body)


class Channel(HTTPChannel):
    error_task_class = _ProblemTask

    def __init__(self, server: Any, *arguments: Any, **options: Any) -> None:
        """Waitress would stop accepting at its limit. Here the connection that has been silent longest makes room."""
        others = [channel for channel in server.active_channels.values() if not channel.will_close]
        if len(others) >= CONNECTIONS:
            min(others, key=lambda channel: channel.last_activity).hang_up()
        super().__init__(server, *arguments, **options)

    def writable(self) -> bool:
        """Whether there is output to send.

        Waitress would wait for ever on a client that has stopped reading, and hold a thread for it.
        """
        if self.total_outbufs_len and time.time() - self.last_activity > SILENT_SECONDS:
            self.hang_up()
        return bool(super().writable())

    def hang_up(self) -> None:
        # Waitress closes a socket only once it is writable, which a full one becomes by being shut down.
        self.will_close = True
        with suppress(OSError):
            cast(socket.socket, self.socket).shutdown(socket.SHUT_RDWR)


class Dispatcher:
    """Hands requests to threads.

    Each health check has threads of its own, and all other requests share the usual ones.
    """

    def __init__(self, usual: ThreadedTaskDispatcher) -> None:
        self._usual, self._own = usual, {path: ThreadedTaskDispatcher() for path in _OWN_THREADS}
        for path, dispatcher in self._own.items():
            dispatcher.set_thread_count(_OWN_THREADS[path])

    def add_task(self, channel: Any) -> None:
        # Behind answers that its client has not read, a request may block its thread.
        path = "" if channel.total_outbufs_len else getattr(channel.requests[0], "path", "")
        self._own.get(path, self._usual).add_task(channel)
