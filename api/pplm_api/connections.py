"""Waitress's connections and threads, arranged so that a slow client holds up nobody but itself."""

import logging
import socket
import sys
import time
from contextlib import suppress
from threading import Thread
from typing import Any, ClassVar, cast

from waitress.channel import HTTPChannel
from waitress.task import ErrorTask

from pplm_api import problems
from pplm_api.openai import PREFIX

CONNECTIONS = 400
SILENT_SECONDS = 300
# A paused export holds a page of samples, so once more clients than this are behind, each gets less time.
CROWD, CROWDED_SECONDS = 32, 10
# How far an answer is made ahead of its reader, once in Waitress and once in the kernel.
AHEAD_BYTES = 2**18
_SHUTDOWN_SECONDS = 2
log = logging.getLogger(__name__)


class _ProblemTask(ErrorTask):
    """The problem response to a request that Waitress refuses before Flask sees it."""

    def execute(self) -> None:
        error = cast(Any, self.request).error
        problem = problems.http_problem(error.code, f"Fix the request: {error.body}")
        _, body, media_type = problems.encoded(problem, getattr(self.request, "path", ""))
        self.status = f"{error.code} {error.reason}"
        self.response_headers = [*self.response_headers, ("Content-Type", media_type)]
        self.set_close_on_finish()
        self.content_length = len(body)
        self.write(body)


class Channel(HTTPChannel):
    error_task_class = _ProblemTask
    _behind_since: ClassVar[dict["Channel", float]] = {}  # those with output that the client has not taken

    def __init__(self, server: Any, sock: socket.socket, *arguments: Any, **options: Any) -> None:
        """Waitress would stop accepting at its limit. Here the client that has been silent longest makes room."""
        others = [channel for channel in server.active_channels.values() if not channel.will_close]
        if len(others) >= CONNECTIONS:
            min(others, key=lambda channel: (channel.awaits_its_answer(), channel.last_activity)).hang_up()
        if sys.platform != "win32":
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, AHEAD_BYTES)
        super().__init__(server, sock, *arguments, **options)

    def awaits_its_answer(self) -> bool:
        return bool(self.requests) and not self.total_outbufs_len

    def readable(self) -> bool:
        """Whether to read from the client.

        Reading during a request is how a client is found to have gone. One that only closes its sending side looks the
        same, so that is left to the routes that wait for a job.
        """
        paths = (getattr(request, "path", "") for request in self.requests)
        return bool(super().readable()) and all(path.startswith(PREFIX) for path in paths)

    def writable(self) -> bool:
        """Whether there is output to send. Waitress would wait for ever on a client that has stopped reading."""
        if self.total_outbufs_len and not self.will_close:
            silent = time.time() - max(self._behind_since.setdefault(self, time.time()), self.last_activity)
            if silent > (CROWDED_SECONDS if len(self._behind_since) > CROWD else SILENT_SECONDS):
                self.hang_up()
        else:
            self._behind_since.pop(self, None)
        return bool(super().writable())

    def hang_up(self) -> None:
        # Waitress closes a socket only once it is writable, which a full one becomes by being shut down.
        self.will_close = True
        self._behind_since.pop(self, None)
        with suppress(OSError):
            cast(socket.socket, self.socket).shutdown(socket.SHUT_RDWR)

    def handle_close(self) -> None:
        super().handle_close()
        self._behind_since.pop(self, None)


class Dispatcher:
    """Gives each request a thread of its own, so there are at most as many as connections.

    `services.take_turn` bounds how many of them work at once.
    """

    def __init__(self) -> None:
        self._serving: dict[Thread, Channel] = {}

    def add_task(self, channel: Channel) -> None:
        def serve() -> None:
            try:
                channel.service()
            except Exception:
                log.exception("Serving a request failed")
            finally:
                self._serving.pop(thread, None)

        thread = Thread(target=serve, name="request", daemon=True)
        self._serving[thread] = channel
        thread.start()

    def shutdown(self) -> None:
        """Give the requests in hand a moment to end. Then those that wait for a job get one to cancel it."""
        self._wait()
        for channel in list(self._serving.values()):
            channel.connected = False
        self._wait()

    def _wait(self) -> None:
        deadline = time.monotonic() + _SHUTDOWN_SECONDS
        while self._serving and time.monotonic() < deadline:
            time.sleep(0.02)
