"""Connections and transactions, on SQLite and PostgreSQL."""

import sqlite3
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from datetime import datetime
from typing import Any

from sqlalchemy import URL, Connection, create_engine, event, func, make_url, select
from sqlalchemy.exc import ArgumentError, DBAPIError, OperationalError
from sqlalchemy.exc import TimeoutError as PoolTimeout

from pplm.errors import Unavailable, invalid
from pplm.settings import Settings
from pplm.store.tables import Utc

EMBEDDED_FILE = "pplm.db"


class Database:
    def __init__(self, settings: Settings) -> None:
        url = _url(settings)
        self.sqlite_file = url.database if url.get_backend_name() == "sqlite" else None
        if self.sqlite_file:
            self.engine = create_engine(url, connect_args={"timeout": 30}, max_overflow=32)
            event.listen(self.engine, "connect", _set_up_sqlite)
        else:
            # A worker frozen inside a transaction must lose its locks before it loses its lease.
            idle = int(settings.lease_seconds * 800)
            timeouts = f"-c idle_in_transaction_session_timeout={idle} -c lock_timeout=10s -c statement_timeout=300s"
            options = {"connect_timeout": 3, "options": f"{timeouts} {url.query.get('options', '')}"}
            self.engine = create_engine(url, connect_args=options, pool_pre_ping=True, max_overflow=16, pool_timeout=5)

    def read(self) -> AbstractContextManager[Connection]:
        return self._transaction("BEGIN")

    def write(self) -> AbstractContextManager[Connection]:
        # On SQLite, a transaction that reads before it writes fails at once if another has written, timeout or not.
        return self._transaction("BEGIN IMMEDIATE")

    @contextmanager
    def _transaction(self, sqlite_begin: str) -> Iterator[Connection]:
        try:
            with self.engine.begin() as connection:
                if self.sqlite_file:
                    connection.exec_driver_sql(sqlite_begin)
                yield connection
        except PoolTimeout as error:
            raise Unavailable("All database connections are busy. Try again.", "database_unavailable") from error
        except DBAPIError as error:
            if not (isinstance(error, OperationalError) or error.connection_invalidated):
                raise
            cause = str(error.orig).splitlines()[0]
            raise Unavailable(
                f"The database did not answer ({cause}). Check it and PPLM_DATABASE_URL, then try again.",
                "database_unavailable",
            ) from error


def now(connection: Connection) -> datetime:
    """By the database's clock, which is the one clock that all workers share."""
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
