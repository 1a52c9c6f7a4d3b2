"""Brings a database to this version's schema, or says that it is not there."""

from contextlib import nullcontext
from functools import cache

from alembic import command
from alembic.config import Config
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import Connection, func, select, text

from pplm.errors import Unavailable
from pplm.private_files import file_lock
from pplm.settings import Settings
from pplm.store.database import Database, lift_timeouts

_MIGRATION_LOCK = int.from_bytes(b"pplm")


def open_database(settings: Settings) -> Database:
    """The database, at this release's schema.

    SQLite migrates itself. A server is migrated by its operator, who may want a backup first.
    """
    database = Database(settings)
    if database.sqlite_file:
        migrate(database)
    else:
        check_schema(database)
    return database


def migrate(database: Database) -> None:
    """Bring the database to this release's schema. It is safe to run from several processes at once."""
    # SQLite's own lock does not cover the first switch to WAL.
    with file_lock(f"{database.sqlite_file}.lock") if database.sqlite_file else nullcontext():
        with database.read() as connection:
            if (revision := revision_of(connection)) == _known_revisions()[0]:
                return
        with database.write() as connection:
            lock_schema(connection)
            upgrade(connection, "head")
        if revision:
            database.note_deletion(is_urgent=False)  # of whatever the migrations, or an earlier release, have dropped


def lock_schema(connection: Connection) -> None:
    """Keep migrations out until this transaction ends, however long it takes. On SQLite, writing does that."""
    lift_timeouts(connection)
    if connection.dialect.name == "postgresql":
        connection.execute(select(func.pg_advisory_xact_lock(_MIGRATION_LOCK)))


def upgrade(connection: Connection, revision: str) -> None:
    config = _config()
    config.attributes["connection"] = connection
    command.upgrade(config, revision)


def check_schema(database: Database) -> None:
    newest = _known_revisions()[0]
    with database.read() as connection:
        if revision_of(connection) != newest:
            raise Unavailable("The database is not migrated to this version. Run `pplm migrate`.", "not_migrated")


def has_moved(database: Database) -> bool:
    """Whether a schema that was this release's no longer is. It is far quicker than `check_schema`."""
    with database.read() as connection:
        return bool(connection.scalar(text("SELECT version_num FROM alembic_version")) != _known_revisions()[0])


def revision_of(connection: Connection) -> str | None:
    """The last migration that the database has had, or None if it is new."""
    revision = MigrationContext.configure(connection).get_current_revision()
    if revision is not None and revision not in _known_revisions():
        raise Unavailable("A newer version of pplm has migrated this database. Upgrade pplm.", "newer_database")
    return revision


@cache
def _known_revisions() -> list[str]:
    """The migrations of this release, newest first."""
    return [script.revision for script in ScriptDirectory.from_config(_config()).walk_revisions()]


def _config() -> Config:
    config = Config()
    config.set_main_option("script_location", "pplm_migrations:")
    return config
