"""Deleting what has expired, and leaving no copy of what has been deleted."""

import json
from datetime import timedelta
from typing import Literal

from sqlalchemy import ColumnElement, Connection, Text, cast, delete, exists, func, or_, select, update

from pplm.spec.job import ACTIVE
from pplm.store.database import Database, now
from pplm.store.tables import attributes, job_inputs, job_sources, jobs

Retention = Literal["answer", "day"]
# From a job's end. The API deletes one of the first kind as it answers, so its time is for an API that was killed.
_KEPT: dict[Retention, timedelta] = {"answer": timedelta(minutes=10), "day": timedelta(days=1)}
_JOBS_A_DELETE = 200


def delete_answered(database: Database, job_id: str) -> None:
    """Delete the job of a request that has had its answer, if it was to be kept no longer."""
    with database.read() as connection:
        pins = connection.scalar(select(job_inputs.c.attributes).join(jobs).where(jobs.c.id == job_id)) or {}
    if _delete_unused(database, (jobs.c.id == job_id) & (jobs.c.retention == "answer")):
        _erase_attributes(database, attributes.c.name.in_([pin["name"] for pin in pins.values()]))
        database.note_deletion(is_urgent=False)


def delete_expired(database: Database) -> None:
    with database.read() as connection:
        time = now(connection)
    is_expired = or_(*((jobs.c.retention == name) & (jobs.c.finished_at < time - kept) for name, kept in _KEPT.items()))
    if _delete_unused(database, is_expired):
        erase_deleted(database, is_urgent=False)


def erase_deleted(database: Database, is_urgent: bool) -> None:
    """Follows a deletion. is_urgent: whether a SQLite file is worth rewriting at once, if it is small."""
    _erase_attributes(database)
    database.note_deletion(is_urgent)


def _erase_attributes(database: Database, *chosen: ColumnElement[bool]) -> None:
    """Empty the deleted attributes that no job has pinned. Their rows stay, so that no number is used again."""
    is_kept = attributes.c.deleted_at.is_not(None) & (func.length(attributes.c.content) > 0)
    with database.read() as connection:
        deleted = connection.execute(select(attributes.c.name, attributes.c.version).where(is_kept, *chosen)).all()
        unpinned = [each for each in deleted if not _is_pinned(connection, *each)]
    for name, version in unpinned:
        own = (attributes.c.name == name) & (attributes.c.version == version)
        with database.write() as connection:
            # Locked first, so that a job which is being stored with it is waited for.
            connection.execute(select(attributes.c.name).where(own).with_for_update())
            if not _is_pinned(connection, name, version):
                connection.execute(update(attributes).where(own).values(content=b"", labels=[], metrics=None))


def _delete_unused(database: Database, chosen: ColumnElement[bool]) -> int:
    """Delete those of the jobs that have ended and that no dataset or build reads, and return how many."""
    is_due = chosen & jobs.c.status.not_in(ACTIVE) & ~exists().where(job_sources.c.source_id == jobs.c.id)
    some, count = select(jobs.c.number).where(is_due).order_by(jobs.c.id).limit(_JOBS_A_DELETE), 0
    while True:
        with database.read() as connection:
            if connection.scalar(some) is None:
                return count
        with database.write() as connection:
            # Asked again once they are locked, so that a build which was being submitted is seen.
            locked = connection.scalars(some.with_for_update(of=jobs)).all()
            count += connection.execute(delete(jobs).where(jobs.c.number.in_(locked), is_due)).rowcount


def _is_pinned(connection: Connection, name: str, version: int) -> bool:
    names_it = cast(job_inputs.c.attributes, Text).contains(json.dumps(name), autoescape=True)
    with connection.execute(select(job_inputs.c.attributes).where(names_it).execution_options(yield_per=100)) as rows:
        return any((pin["name"], pin["version"]) == (name, version) for (pins,) in rows for pin in pins.values())
