"""Numbering the versions of a stored attribute, model or dataset."""

from sqlalchemy import Connection, Table, func, select


def next_version(connection: Connection, table: Table, name: str) -> int:
    """The next version of `name`. No other transaction gets one for it until this one ends."""
    lock_numbering(connection, name)
    return int(connection.scalar(select(func.max(table.c.version)).where(table.c.name == name)) or 0) + 1


def lock_numbering(connection: Connection, name: str) -> None:
    """SQLite needs no lock, since it has one writer."""
    if connection.dialect.name == "postgresql":
        connection.execute(select(func.pg_advisory_xact_lock(func.hashtext(name))))
