"""Connections and transactions, on SQLite and PostgreSQL."""

import sqlite3
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from datetime import datetime
from multiprocessing.connection import wait
from typing import Any

import psycopg
from sqlalchemy import URL, Connection, Engine, create_engine, event, func, make_url, select
from sqlalchemy.exc import ArgumentError, DBAPIError, DisconnectionError, OperationalError
from sqlalchemy.exc import TimeoutError as PoolTimeout

from pplm.errors import DiskFull, Unavailable, invalid
from pplm.settings import Settings
from pplm.store.tables import Utc

EMBEDDED_FILE = "pplm.db"
_PING_SECONDS = 2
# A server whose machine has vanished closes no connection, so TCP has to notice.
_CONNECTION = {"connect_timeout": 3, "keepalives_idle": 5, "keepalives_interval": 2, "tcp_user_timeout": 10_000}


class Database:
    def __init__(self, settings: Settings) -> None:
        url = _url(settings)
        self.sqlite_file = url.database if url.get_backend_name() == "sqlite" else None
        if self.sqlite_file:
            self.engine = self._snapshots = create_engine(url, connect_args={"timeout": 30}, max_overflow=32)
            event.listen(self.engine, "connect", _set_up_sqlite)
        else:
            # A worker frozen inside a transaction must lose its locks before it loses its lease.
            idle = int(settings.lease_seconds * 800)
            timeouts = f"-c idle_in_transaction_session_timeout={idle} -c lock_timeout=10s -c statement_timeout=300s"
            options = {**_CONNECTION, "options": f"{timeouts} {url.query.get('options', '')}"}
            self.engine = create_engine(url, connect_args=options, max_overflow=16, pool_timeout=5)
            event.listen(self.engine, "checkout", _ping)
            self._snapshots = self.engine.execution_options(isolation_level="REPEATABLE READ")

    def read(self) -> AbstractContextManager[Connection]:
        """A transaction whose statements all see the same moment, so a job that it finds is not deleted under it."""
        return self._transaction(self._snapshots, "BEGIN")

    def write(self) -> AbstractContextManager[Connection]:
        # On SQLite, a transaction that reads before it writes fails at once if another has written, timeout or not.
        return self._transaction(self.engine, "BEGIN IMMEDIATE")

    @contextmanager
    def _transaction(self, engine: Engine, sqlite_begin: str) -> Iterator[Connection]:
        try:
            with engine.begin() as connection:
                if self.sqlite_file:
                    connection.exec_driver_sql(sqlite_begin)
                yield connection
        except PoolTimeout as error:
            raise Unavailable("All database connections are busy. Try again.", "database_unavailable") from error
        except DBAPIError as error:
            if not (isinstance(error, OperationalError) or error.connection_invalidated or _was_idle(error)):
                raise
            if _is_full(error):
                raise DiskFull("The database's disk is full. Free some of it; all that was stored is safe.") from error
            cause = str(error.orig).splitlines()[0]
            raise Unavailable(
                f"The database did not answer ({cause}). Check it and PPLM_DATABASE_URL, then try again.",
                "database_unavailable",
            ) from error


def _was_idle(error: DBAPIError) -> bool:
    return isinstance(error.orig, psycopg.errors.IdleInTransactionSessionTimeout)


def _is_full(error: DBAPIError) -> bool:
    code = getattr(error.orig, "sqlite_errorcode", None)
    return isinstance(error.orig, psycopg.errors.DiskFull) or code in (
        sqlite3.SQLITE_FULL,
        sqlite3.SQLITE_IOERR_SHMSIZE,
    )


def _ping(connection: psycopg.Connection[Any], *_: Any) -> None:
    """Check a connection as it leaves the pool.

    The pool replaces a connection that fails this. Its own ping would wait for ever on a frozen server.
    """
    wire = connection.pgconn
    try:
        wire.send_query(b"")
        while True:
            while wire.is_busy():
                if not wait([wire.socket], _PING_SECONDS):
                    raise DisconnectionError
                wire.consume_input()
            if wire.get_result() is None:
                return
    except psycopg.OperationalError as error:
        raise DisconnectionError from error


def now(connection: Connection) -> datetime:
    """The time by the database's clock, which is the one clock that all workers share."""
    if connection.dialect.name == "sqlite":
        clock = func.strftime("%Y-%m-%d %H:%M:%f", "now", type_=Utc)
    else:
        clock = func.clock_timestamp(type_=Utc)
    return connection.execute(select(clock)).scalar_one()


def _url(settings: Settings) -> URL:
    if not settings.database_url:
        return URL.create("sqlite", database=str(settings.in_home(EMBEDDED_FILE)))
    try:
        url = make_url(settings.database_url)
    except (ArgumentError, ValueError):
        raise invalid("PPLM_DATABASE_URL", "is not a URL. Write postgresql://user:password@host:port/name.") from None
    if url.drivername == "sqlite" and url.database in (None, "", ":memory:"):
        raise invalid("PPLM_DATABASE_URL", "must name a file, since the API and its workers are separate processes.")
    return url if url.drivername == "sqlite" else url.set(drivername="postgresql+psycopg")


def _set_up_sqlite(connection: sqlite3.Connection, _: Any) -> None:
    connection.isolation_level = None
    connection.execute("PRAGMA journal_mode=WAL")
    connection.execute("PRAGMA foreign_keys=ON")
