"""Stored attribute models."""

from collections.abc import Mapping, Sequence
from typing import Any

from sqlalchemy import Connection, insert, select, update

from pplm.spec.attributes.base import Definition
from pplm.spec.attributes.references import kinds
from pplm.spec.attributes.stored import AttributeSummary
from pplm.store.database import Database, now
from pplm.store.results.versions import lock_numbering, next_version
from pplm.store.tables import attributes

_IS_LIVE = attributes.c.deleted_at.is_(None)


def add_version(
    connection: Connection, name: str, definition: Definition, metrics: Mapping[str, Any] | None = None
) -> int:
    about = {"kind": definition.kind, "model": definition.model, "labels": definition.labels}
    version = next_version(connection, attributes, name)
    row = {"name": name, "version": version, "content": definition.to_bytes(), "metrics": metrics, **about}
    connection.execute(insert(attributes).values(**row, created_at=now(connection)))
    return version


class StoredAttributes:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, name: str, definition: Definition) -> int:
        """Store the next version of `name`, unless the one that a job would get is the same. Returns its number."""
        newest = select(attributes).where(attributes.c.name == name, _IS_LIVE).order_by(attributes.c.version.desc())
        if definition.model:
            newest = newest.where(attributes.c.model.is_(None) | (attributes.c.model == definition.model))
        with self._database.write() as connection:
            lock_numbering(connection, name)
            row = connection.execute(newest.limit(1)).first()
            is_stored = row and (row.kind, row.content) == (definition.kind, definition.to_bytes())
            return int(row.version) if row and is_stored else add_version(connection, name, definition)

    def delete(self, name: str, version: int | None) -> None:
        """Hide a version, or every one, from all but the jobs that have pinned it."""
        own = update(attributes).where(attributes.c.name == name, _IS_LIVE)
        chosen = own if version is None else own.where(attributes.c.version == version)
        with self._database.write() as connection:
            connection.execute(chosen.values(deleted_at=now(connection)))

    def all(self) -> list[AttributeSummary]:
        """Those not deleted, by name and then oldest first."""
        columns = (column for column in attributes.c if column.name not in ("content", "deleted_at"))
        query = select(*columns).where(_IS_LIVE).order_by(attributes.c.name, attributes.c.version)
        with self._database.read() as connection:
            rows = connection.execute(query).mappings().all()
        return [
            AttributeSummary(**{**row, "metrics": row["metrics"] or {}}, builtin=False, versions=[]) for row in rows
        ]

    def versions(self) -> Mapping[str, Sequence[int]]:
        found: dict[str, list[int]] = {}
        for stored in self.all():
            found.setdefault(stored.name, []).append(stored.version)
        return found

    def definition(self, name: str, version: int) -> Definition:
        """A version's content, even if it has been deleted."""
        query = select(attributes).where(attributes.c.name == name, attributes.c.version == version)
        with self._database.read() as connection:
            row = connection.execute(query).one()
        return kinds()[row.kind].from_bytes(row.content)
