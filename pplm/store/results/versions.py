"""Numbering the versions of a stored attribute or model."""

from sqlalchemy import Connection, Table, func, select


def next_version(connection: Connection, table: Table, name: str) -> int:
    """The next version of `name`. No other transaction gets one for it until this one ends."""
    if connection.dialect.name == "postgresql":
        connection.execute(select(func.pg_advisory_xact_lock(func.hashtext(name))))
    return int(connection.scalar(select(func.max(table.c.version)).where(table.c.name == name)) or 0) + 1
