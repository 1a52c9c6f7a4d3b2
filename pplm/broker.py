"""The queue. A message only says "look for work": SQL is the truth, so losing or repeating one is harmless."""

import logging
import sqlite3
from collections.abc import Iterable
from contextlib import closing, suppress
from hashlib import sha256
from typing import Any
from urllib.parse import parse_qsl, urlencode, urlsplit

from celery import Celery
from filelock import Timeout
from kombu.entity import Queue
from kombu.transport.sqlalchemy import Transport as SqlTransport
from sqlalchemy.exc import OperationalError

from pplm.errors import Unavailable, invalid
from pplm.private_files import file_lock
from pplm.settings import Settings

TASK = "pplm.work"
_LOCK_SECONDS = 30
log = logging.getLogger(__name__)


def queue_name(model: str) -> str:
    # A folder's path may be long, or hold characters that mean something to a broker.
    return f"pplm-{sha256(model.encode()).hexdigest()[:16]}"


def _verifying(url: str) -> str:
    """The URL with TLS options that check the server's certificate and name, unless it says not to."""
    parts = urlsplit(url)
    if parts.scheme != "rediss":
        return url
    options = {"ssl_cert_reqs": "required", **dict(parse_qsl(parts.query))}
    if (level := options["ssl_cert_reqs"].lower().removeprefix("cert_")) not in ("required", "optional", "none"):
        raise invalid("PPLM_BROKER_URL", "has an unknown ssl_cert_reqs. Leave it out, or write none to check nothing.")
    options["ssl_cert_reqs"] = level
    if level != "none":
        options.setdefault("ssl_check_hostname", "true")
    return parts._replace(query=urlencode(options)).geturl()


class _TakingTurns(sqlite3.Connection):
    """A connection whose commits overlap no other's, for the reason that `Database._only_writer` gives.

    The queue's transactions are so small that they reach the WAL only when they commit.
    """

    def __init__(self, database: str, *arguments: Any, **options: Any) -> None:
        super().__init__(database, *arguments, **options)
        self._lock = file_lock(f"{database}-write.lock")

    def commit(self) -> None:
        try:
            with self._lock.acquire(_LOCK_SECONDS, poll_interval=0.002):
                super().commit()
        except Timeout:
            raise sqlite3.OperationalError("database is locked") from None


class Broker:
    """The queue's transport: Redis, or else a SQLite file in PPLM_HOME."""

    def __init__(self, settings: Settings) -> None:
        self._file = None if settings.broker_url else settings.in_home("queue.db")
        url = f"sqla+sqlite:///{self._file}" if self._file else _verifying(settings.broker_url)
        self.app = Celery("pplm", broker=url, set_as_current=False)
        self.app.conf.update(
            task_queues=[Queue(name, routing_key=name) for name in map(queue_name, settings.models)],
            task_default_queue=queue_name(settings.models[0]),
            task_acks_late=True,
            task_ignore_result=True,
            task_publish_retry=False,
            worker_prefetch_multiplier=1,
            worker_enable_remote_control=not self._file,
            worker_hijack_root_logger=False,
            broker_connection_retry_on_startup=True,
            broker_connection_max_retries=None,
        )
        if self._file:
            try:
                self._set_up_embedded(settings.models)
            except (sqlite3.OperationalError, OperationalError) as error:
                cause = getattr(error, "orig", error)
                detail = f"The embedded queue could not be opened ({cause}). Check that PPLM_HOME's disk has room."
                raise Unavailable(detail, "broker_unavailable") from error
        else:
            # Leases recover lost work, so Redis need never redeliver. The timeouts bound a publish to a frozen server.
            self.app.conf.broker_transport_options = {
                "visibility_timeout": 24 * 3600,
                "socket_timeout": 1,
                "socket_connect_timeout": 1,
                "max_retries": 0,
            }

    def _set_up_embedded(self, models: Iterable[str]) -> None:
        # As an option it would reach SQLAlchemy's create_engine, which refuses it.
        SqlTransport.polling_interval = 0.1
        self.app.conf.broker_transport_options = {"connect_args": {"timeout": _LOCK_SECONDS, "factory": _TakingTurns}}
        # Two processes that make the same table or queue at once would collide.
        with file_lock(f"{self._file}.lock"):
            self._execute("PRAGMA journal_mode=WAL")
            with self.app.connection_for_write() as connection:
                for model in models:
                    self.app.amqp.queues[queue_name(model)](connection.default_channel).declare()

    def wake(self, model: str) -> None:
        """Ask a worker that serves `model` to look for work. If the broker is down, a sweeper will ask later."""
        try:
            self.app.send_task(TASK, queue=queue_name(model))
        except Exception as error:
            log.warning("The broker took no message, so work waits for its return: %s", error)

    def check(self) -> None:
        try:
            with self.app.connection_for_write() as connection:
                connection.ensure_connection(max_retries=0)
        except Exception as error:
            raise Unavailable(f"The broker did not answer ({error}). Check it.", "broker_unavailable") from error

    def prune(self) -> None:
        """Delete the messages that the embedded transport has delivered, which it never does itself."""
        if self._file:
            with suppress(sqlite3.OperationalError):
                self._execute("DELETE FROM kombu_message WHERE NOT visible")

    def _execute(self, statement: str) -> None:
        with closing(sqlite3.connect(str(self._file), timeout=_LOCK_SECONDS, factory=_TakingTurns)) as connection:
            connection.execute(statement)
            connection.commit()
