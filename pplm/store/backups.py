"""A backup is one SQLite file, whichever database it is of. It keeps the schema that the database had."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from sqlalchemy import (
    JSON,
    Boolean,
    Column,
    ColumnClause,
    Connection,
    DateTime,
    LargeBinary,
    MetaData,
    NullPool,
    Table,
    Text,
    cast,
    column,
    create_engine,
    func,
    select,
    table,
)
from sqlalchemy.exc import DBAPIError

from pplm.errors import Conflict, NotFound, PplmError, invalid
from pplm.private_files import FILE_MODE
from pplm.settings import Settings
from pplm.store.database import Database, lift_timeouts
from pplm.store.schema import lock_schema, revision_of, upgrade
from pplm.store.tables import Utc

_COUNTED = "jobs", "datasets", "attributes", "models", "files"
_OF_LIVE_WORKERS = "workers", "declines"
_ROWS_A_PAGE = 1_000


def back_up(settings: Settings, file: Path) -> str:
    """Write the database as it is at one moment, whole or not at all. Returns what the backup holds, in words."""
    with closing(Database(settings)) as database:
        return _back_up(database, file)


def _back_up(database: Database, file: Path) -> str:
    if database.sqlite_file:
        if not Path(database.sqlite_file).exists():
            raise _nothing_to_back_up(database.sqlite_file)
        own = (Path(f"{database.sqlite_file}{end}") for end in ("", "-wal", "-shm"))
        if file.exists() and any(each.exists() and file.samefile(each) for each in own):
            raise invalid("FILE", "is the database itself. Name another file.")
    if not file.parent.is_dir():
        raise invalid("FILE", f"is in {file.parent}, which is no folder. Make it first.")
    with database.read() as connection:
        if revision_of(connection) is None:
            raise _nothing_to_back_up(database.sqlite_file or "PostgreSQL")
    with TemporaryDirectory(prefix=f".{file.name}-", dir=file.parent) as folder:
        copy = Path(folder, "backup")
        try:
            _vacuum_into(database.sqlite_file, copy) if database.sqlite_file else _copy_into(database, copy)
        except (sqlite3.OperationalError, DBAPIError) as error:
            raise PplmError(f"The backup was not written ({_cause(error)}). Check the disk of {file}.") from error
        with copy.open("rb+") as written, _opened(copy, "ro") as backup:
            os.fsync(written.fileno())
            contents = _contents(backup)
        copy.chmod(FILE_MODE)
        copy.replace(file)
    return contents


def restore(settings: Settings, file: Path) -> str:
    """Fill a database that holds nothing yet, in one transaction. Returns what it then holds, in words."""
    with _opened(file, "ro") as backup:
        revision = _checked_revision(backup)
        with closing(Database(settings)) as database, database.write() as connection:
            lock_schema(connection)
            _drop_empty_tables(connection)
            upgrade(connection, revision)
            for each in _tables(backup):
                if each.name in _OF_LIVE_WORKERS:
                    continue
                _copy_rows(each, backup, connection)
                if connection.dialect.name == "postgresql" and "number" in each.c:
                    sequence = func.pg_get_serial_sequence(each.name, "number")  # null for most, which sets nothing
                    connection.execute(select(func.setval(sequence, func.max(each.c.number))))
        return _contents(backup)


def _nothing_to_back_up(place: str) -> PplmError:
    return NotFound(f"pplm has stored nothing in {place}. Set PPLM_HOME or PPLM_DATABASE_URL as the server has them.")


def _vacuum_into(database_file: str, copy: Path) -> None:
    """It reads one snapshot. SQLite's `.backup` starts again after each write, and never ends while a job runs."""
    with closing(sqlite3.connect(database_file, timeout=30, isolation_level=None)) as connection:
        connection.execute("VACUUM INTO ?", [str(copy)])


def _copy_into(database: Database, copy: Path) -> None:
    with _opened(copy, "rwc") as backup, database.read() as connection:
        lift_timeouts(connection)
        try:
            upgrade(backup, str(revision_of(connection)))
            for each in _tables(backup):
                _copy_rows(each, connection, backup)
        except DBAPIError as error:
            # Or the transaction would take the file's trouble for the server's.
            raise error.orig if isinstance(error.orig, sqlite3.Error) else error from None


@contextmanager
def _opened(file: Path, mode: str) -> Iterator[Connection]:
    uri = f"{file.absolute().as_uri()}?mode={mode}"
    engine = create_engine(
        "sqlite://", creator=lambda: sqlite3.connect(uri, uri=True), poolclass=NullPool, hide_parameters=True
    )
    with engine.begin() as connection:
        yield connection


def _checked_revision(backup: Connection) -> str:
    try:
        fault, revision = backup.exec_driver_sql("PRAGMA quick_check(1)").scalar_one(), revision_of(backup)
    except DBAPIError as error:
        fault, revision = _cause(error), None
    if fault != "ok" or revision is None:
        cause = "it has none of pplm's tables" if fault == "ok" else " ".join(fault.split())
        raise invalid("FILE", f"is no whole backup ({cause}). Name a file that `pplm backup` wrote.")
    return revision


def _drop_empty_tables(connection: Connection) -> None:
    """Make room for the backup's schema in a database that has been migrated, unless that would lose anything."""
    if (revision := revision_of(connection)) is None:
        return
    with create_engine("sqlite://", poolclass=NullPool).begin() as scratch:
        upgrade(scratch, revision)
        own = _tables(scratch)
    for each in own:
        if each.name not in _OF_LIVE_WORKERS and connection.execute(select(1).select_from(each).limit(1)).first():
            fix = "Set PPLM_HOME to a new folder, or PPLM_DATABASE_URL to a new database."
            raise Conflict(f"The database is not empty: it has {each.name}. {fix}", "database_not_empty")
    for each in [*reversed(own), Table("alembic_version", MetaData())]:
        each.drop(connection)


def _tables(file: Connection) -> list[Table]:
    """The tables of pplm in a SQLite file, each after those that it refers to. A server may have others' too."""
    (found := MetaData()).reflect(file)
    return [each for each in found.sorted_tables if each.name != "alembic_version"]


def _copy_rows(about: Table, source: Connection, target: Connection) -> None:
    """JSON goes as its text, which keeps its null apart from SQL's."""
    plain = table(about.name, *map(_plain_column, about.c))
    read = [cast(each, Text) if isinstance(about.c[each.name].type, JSON) else each for each in plain.c]
    has_large_rows = about.name == "job_inputs" or any(isinstance(each.type, LargeBinary) for each in about.c)
    query = select(*read).execution_options(yield_per=1 if has_large_rows else _ROWS_A_PAGE)
    with source.execute(query) as rows:
        for page in rows.partitions():
            target.execute(plain.insert(), [dict(zip(plain.c.keys(), row, strict=True)) for row in page])


def _plain_column(about: Column[Any]) -> ColumnClause[Any]:
    """The column with a type only if the two databases hold its values differently."""
    if isinstance(about.type, DateTime):
        return column(about.name, Utc)
    return column(about.name, Boolean) if isinstance(about.type, Boolean) else column(about.name)


def _contents(backup: Connection) -> str:
    found = {each.name: each for each in _tables(backup)}
    counts = {name: backup.scalar(select(func.count()).select_from(found[name])) for name in _COUNTED if name in found}
    return ", ".join(f"{count:,} {name if count != 1 else name[:-1]}" for name, count in counts.items())


def _cause(error: Exception) -> str:
    return str(getattr(error, "orig", error))
