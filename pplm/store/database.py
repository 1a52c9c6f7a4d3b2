"""Connections and transactions, on SQLite and PostgreSQL."""

import logging
import math
import shutil
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext, suppress
from datetime import datetime
from multiprocessing.connection import wait
from pathlib import Path
from threading import Lock
from typing import Any, TypeVar

import psycopg
from filelock import Timeout
from sqlalchemy import URL, Connection, Engine, create_engine, event, func, make_url, select
from sqlalchemy.exc import ArgumentError, DBAPIError, DisconnectionError, OperationalError
from sqlalchemy.exc import TimeoutError as PoolTimeout
from sqlalchemy.pool import ConnectionPoolEntry
from tenacity import Retrying, retry_if_exception, wait_fixed

from pplm.errors import DiskFull, Unavailable, invalid
from pplm.private_files import file_lock, make_file, restrict
from pplm.settings import Settings
from pplm.store.tables import Utc

EMBEDDED_FILE = "pplm.db"
FULL_DISK = "The database's disk is full. Free some of it; all that was stored is safe."
_LEAST_FREE_BYTES = 8 * 2**20  # about what the WAL and the queue grow by between checkpoints
# The largest SQLite files that are rewritten within a request, and at all. Other writers wait meanwhile.
_VACUUM_AT_ONCE_BYTES, _VACUUM_BYTES = 16 * 2**20, 512 * 2**20
_READER_SECONDS = 1  # that a checkpoint waits for readers
_PING_SECONDS = 2
_LOCK_SECONDS = 30
# A server whose machine has vanished closes no connection, so TCP has to notice.
_CONNECTION = {"connect_timeout": 3, "keepalives_idle": 5, "keepalives_interval": 2, "tcp_user_timeout": 10_000}
_TIMEOUTS = "idle_in_transaction_session_timeout", "lock_timeout", "statement_timeout"
# A hosted server turns read-only when its disk is nearly full.
_REFUSALS = psycopg.errors.IdleInTransactionSessionTimeout, psycopg.errors.ReadOnlySqlTransaction
Started = TypeVar("Started")
log = logging.getLogger(__name__)


class Database:
    def __init__(self, settings: Settings) -> None:
        url = _url(settings)
        self.sqlite_file = url.database if url.get_backend_name() == "sqlite" else None
        self._wrote_at, self._ran_out = -math.inf, False
        # With hide_parameters, an error that is logged holds none of the users' texts.
        if file := self.sqlite_file:
            restrict(Path(f"{file}{end}") for end in ("", "-wal", "-shm", ".lock", "-write.lock"))
            waiting = {"timeout": _LOCK_SECONDS}
            self.engine = create_engine(url, connect_args=waiting, max_overflow=32, hide_parameters=True)
            self._snapshots = self.engine
            event.listen(self.engine, "do_connect", lambda *_: _make_sqlite_file(file))
            event.listen(self.engine, "connect", _set_up_sqlite)
            # A transaction that reads before it writes fails at once if another has written, timeout or not.
            self._begin_read, self._begin_write = "BEGIN", "BEGIN IMMEDIATE"
            self._writing_thread, self._writing_process = Lock(), file_lock(f"{file}-write.lock")
        else:
            # Behind PgBouncer each transaction may get another session, so nothing is prepared or set in one.
            options = {**_CONNECTION, "prepare_threshold": None}
            self._begin_read = self._begin_write = _timeouts(settings, str(url.query.get("options", "")))
            self.engine = create_engine(
                url, connect_args=options, max_overflow=16, pool_timeout=5, hide_parameters=True
            )
            event.listen(self.engine, "checkout", _ping)
            self._snapshots = self.engine.execution_options(isolation_level="REPEATABLE READ")

    def read(self) -> AbstractContextManager[Connection]:
        """A transaction whose statements all see the same moment, so a job that it finds is not deleted under it."""
        return self._transaction(self._snapshots, self._begin_read)

    @contextmanager
    def write(self, patience: float | None = None) -> Iterator[Connection]:
        """patience: how many seconds to wait for SQLite's one writer."""
        turn = self._only_writer(patience or _LOCK_SECONDS) if self.sqlite_file else nullcontext()
        with turn, self._transaction(self.engine, self._begin_write) as connection:
            yield connection
        self._wrote_at, self._ran_out = time.monotonic(), False

    def seconds_since_write(self) -> float:
        return time.monotonic() - self._wrote_at

    def is_full(self) -> bool:
        """Whether this process's last write found no room, or SQLite's disk has next to none."""
        if self._ran_out or not self.sqlite_file:
            return self._ran_out
        disk = shutil.disk_usage(Path(self.sqlite_file).resolve().parent)
        return disk.free < min(_LEAST_FREE_BYTES, disk.total // 20)

    def note_deletion(self, is_urgent: bool) -> None:
        """Take the deleted rows out of SQLite's WAL, and have the file rewritten: at once if it is urgent and small.

        `secure_delete` overwrites a deleted row, but not the copies that SQLite left when it moved the row between
        pages. Only VACUUM drops those. That it is due is kept in the file's `user_version`, for any process to see.
        """
        if self.sqlite_file:
            with self._maintenance(_LOCK_SECONDS) as connection:
                connection.execute("PRAGMA user_version = 1")
                if _checkpoint(connection) and is_urgent and _size(connection) <= _VACUUM_AT_ONCE_BYTES:
                    self._vacuum(connection)

    def vacuum_if_due(self) -> None:
        if self.sqlite_file:
            with self.read() as reading:
                is_due = reading.exec_driver_sql("PRAGMA user_version").scalar_one()
            if is_due:
                with self._maintenance(_READER_SECONDS) as connection:
                    if _checkpoint(connection):
                        self._vacuum(connection)

    def close(self, may_vacuum: bool = False) -> None:
        """Fold SQLite's WAL into its file, which is then the whole database, and close the connections.

        may_vacuum: whether this process has some seconds to rewrite the file, if that is due.
        """
        if self.sqlite_file and Path(self.sqlite_file).exists():
            with suppress(Unavailable):
                if may_vacuum:
                    self.vacuum_if_due()
                with self._maintenance(_READER_SECONDS) as connection:
                    _checkpoint(connection)
        self.engine.dispose()

    def _vacuum(self, connection: sqlite3.Connection) -> None:
        if (size := _size(connection)) <= _VACUUM_BYTES:
            # It writes a temporary copy and then the WAL, and must not fill the disk for the jobs.
            if shutil.disk_usage(Path(str(self.sqlite_file)).resolve()).free < 3 * size:
                return
            connection.execute("VACUUM")
        if _checkpoint(connection):
            connection.execute("PRAGMA user_version = 0")

    @contextmanager
    def _maintenance(self, patience: float) -> Iterator[sqlite3.Connection]:
        """A connection for what SQLite does outside transactions. If it fails, the work stays due."""
        try:
            with self._only_writer(patience), closing(sqlite3.connect(str(self.sqlite_file), _READER_SECONDS)) as own:
                _set_up_sqlite(own, None)
                yield own
        except sqlite3.OperationalError as error:
            log.warning("Could not compact the database: %s", error)

    @contextmanager
    def _only_writer(self, patience: float) -> Iterator[None]:
        """Keep other writers out of SQLite until a commit has returned.

        A commit lets go of SQLite's own lock before it checkpoints the WAL. Up to SQLite 3.51.2, a write at that
        moment can corrupt the database: https://sqlite.org/wal.html#walresetbug
        """
        with ExitStack() as held:
            # One thread of a process polls for the file, or a burst of requests would keep the workers from it.
            if self._writing_thread.acquire(timeout=patience):
                held.callback(self._writing_thread.release)
                with suppress(Timeout):
                    held.enter_context(self._writing_process.acquire(patience, poll_interval=0.002))
            if not self._writing_process.is_locked:
                raise _unavailable("database is locked")
            yield

    @contextmanager
    def _transaction(self, engine: Engine, begin: str) -> Iterator[Connection]:
        try:
            with engine.begin() as connection:
                connection.exec_driver_sql(begin)
                yield connection
        except PoolTimeout as error:
            raise Unavailable("All database connections are busy. Try again.", "database_unavailable") from error
        except DBAPIError as error:
            if not (
                isinstance(error, OperationalError) or error.connection_invalidated or isinstance(error.orig, _REFUSALS)
            ):
                raise
            if _is_full(error):
                self._ran_out = True
                raise DiskFull(FULL_DISK) from error
            raise _unavailable(str(error.orig).splitlines()[0]) from error


def when_available(start: Callable[[], Started]) -> Started:
    """Call `start` each second until the database answers it, as a server does that may come up first."""

    def is_worth_waiting(error: BaseException) -> bool:
        if is_away := isinstance(error, Unavailable) and error.code in ("database_unavailable", "disk_full"):
            log.warning("Waiting for the database. %s", error)
        return is_away

    return Retrying(retry=retry_if_exception(is_worth_waiting), wait=wait_fixed(1))(start)


def lift_timeouts(connection: Connection) -> None:
    """Let this transaction take as long as it needs."""
    if connection.dialect.name == "postgresql":
        connection.exec_driver_sql("; ".join(f"SET LOCAL {name} = 0" for name in _TIMEOUTS))


def _timeouts(settings: Settings, own_options: str) -> str:
    """The statements that set a transaction's timeouts, but for those that the URL's own options set."""
    # A worker frozen inside a transaction must lose its locks before it loses its lease.
    milliseconds = zip(_TIMEOUTS, (int(settings.lease_seconds * 800), 10_000, 300_000), strict=True)
    return "; ".join(f"SET LOCAL {name} = {value}" for name, value in milliseconds if name not in own_options)


def _unavailable(cause: str) -> Unavailable:
    detail = f"The database did not answer ({cause}). Check it and PPLM_DATABASE_URL, then try again."
    return Unavailable(detail, "database_unavailable")


def _is_full(error: DBAPIError) -> bool:
    code = getattr(error.orig, "sqlite_errorcode", None)
    return isinstance(error.orig, psycopg.errors.DiskFull) or code in (
        sqlite3.SQLITE_FULL,
        sqlite3.SQLITE_IOERR_SHMSIZE,
        sqlite3.SQLITE_IOERR_WRITE,  # as it reports a quota
    )


def _ping(connection: psycopg.Connection[Any], record: ConnectionPoolEntry, _: Any) -> None:
    """Check a connection as it leaves the pool.

    The pool replaces a connection that fails this. Its own ping would wait for ever on a frozen server.
    """
    if _answers(connection):
        record.info["has_answered"] = True
    elif record.info.get("has_answered"):
        raise DisconnectionError
    else:  # PgBouncer takes connections even when it has no server for them
        raise _unavailable("it took a connection, but no query")


def _answers(connection: psycopg.Connection[Any]) -> bool:
    wire = connection.pgconn
    try:
        wire.send_query(b"")
        while True:
            while wire.is_busy():
                if not wait([wire.socket], _PING_SECONDS):
                    return False
                wire.consume_input()
            if wire.get_result() is None:
                return True
    except psycopg.OperationalError:
        return False


def now(connection: Connection) -> datetime:
    """The time by the database's clock, which is the one clock that all workers share."""
    if connection.dialect.name == "sqlite":
        clock = func.strftime("%Y-%m-%d %H:%M:%f", "now", type_=Utc)
    else:
        clock = func.clock_timestamp(type_=Utc)
    return connection.execute(select(clock)).scalar_one()


def _url(settings: Settings) -> URL:
    if not settings.database_url:
        return URL.create("sqlite", database=str(settings.private_home() / EMBEDDED_FILE))
    try:
        url = make_url(settings.database_url)
    except (ArgumentError, ValueError):
        raise invalid("PPLM_DATABASE_URL", "is not a URL. Write postgresql://user:password@host:port/name.") from None
    if url.drivername == "sqlite" and url.database in (None, "", ":memory:"):
        raise invalid("PPLM_DATABASE_URL", "must name a file, since the API and its workers are separate processes.")
    return url if url.drivername == "sqlite" else url.set(drivername="postgresql+psycopg")


def _make_sqlite_file(file: str) -> None:
    """SQLite would let all read it. Its WAL takes this file's permissions."""
    with suppress(OSError):  # which SQLite then meets and reports
        make_file(Path(file).resolve())


def _checkpoint(connection: sqlite3.Connection) -> bool:
    """Fold the WAL into the file and empty it. A long reader, such as a backup, prevents that."""
    is_busy, _, _ = connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
    return not is_busy


def _size(connection: sqlite3.Connection) -> int:
    """The bytes of the pages that are in use."""
    names = "page_count", "freelist_count", "page_size"
    pages, free, page_bytes = (int(connection.execute(f"PRAGMA {name}").fetchone()[0]) for name in names)
    return (pages - free) * page_bytes


def _set_up_sqlite(connection: sqlite3.Connection, _: Any) -> None:
    connection.isolation_level = None
    connection.execute("PRAGMA journal_mode=WAL")
    connection.execute("PRAGMA foreign_keys=ON")
    connection.execute("PRAGMA secure_delete=ON")
