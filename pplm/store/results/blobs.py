"""Large files, a few megabytes to a transaction so that none holds up a lease's renewal.

A job has at most one whole blob. The step that wrote it makes it so in the transaction that completes the step.
"""

from collections.abc import Callable
from contextlib import suppress
from hashlib import sha256
from typing import NamedTuple

from sqlalchemy import Connection, delete, insert, select, update
from sqlalchemy.exc import NoResultFound

from pplm.errors import PplmError, Unavailable
from pplm.store.database import Database
from pplm.store.queue.leases import Lease, holding
from pplm.store.tables import blob_parts, blobs

PART_BYTES = 4 * 2**20


class Blob(NamedTuple):
    number: int
    sha256: str


def write_blob(database: Database, lease: Lease, content: bytes, raise_if_cancelled: Callable[[], None]) -> Blob:
    """Store a job's file, in place of whatever earlier attempts left unfinished. Raises LeaseLost."""
    digest = sha256(content).hexdigest()
    with holding(database, lease) as (connection, job):
        unfinished = (blobs.c.job_number == job.number) & (blobs.c.state == "partial")
        connection.execute(update(blobs).where(unfinished).values(state="discarded"))
        new = insert(blobs).values(job_number=job.number, sha256=digest, state="partial")
        number = connection.execute(new.returning(blobs.c.number)).scalar_one()
    clear_discarded(database, raise_if_cancelled)
    for at, start in enumerate(range(0, len(content), PART_BYTES)):
        raise_if_cancelled()
        with holding(database, lease) as (connection, _):
            part = {"blob_number": number, "number": at, "content": content[start : start + PART_BYTES]}
            connection.execute(insert(blob_parts).values(**part))
    return Blob(number, digest)


def replace_blobs(connection: Connection, job_number: int, blob: Blob | None) -> None:
    """Make this the job's whole blob. Its others are left to `clear_discarded`."""
    connection.execute(update(blobs).where(blobs.c.job_number == job_number).values(state="discarded"))
    if blob:
        connection.execute(update(blobs).where(blobs.c.number == blob.number).values(state="whole"))


def clear_discarded(database: Database, raise_if_cancelled: Callable[[], None] = lambda: None) -> None:
    """Delete the discarded blobs of any job or model, so that what one process leaves, another clears."""
    with database.read() as connection:
        numbers = connection.scalars(select(blobs.c.number).where(blobs.c.state == "discarded")).all()
        parts = select(blob_parts.c.blob_number, blob_parts.c.number).where(blob_parts.c.blob_number.in_(numbers))
        keys = connection.execute(parts).all()
    for blob, part in keys:
        raise_if_cancelled()
        with database.write() as connection:
            connection.execute(delete(blob_parts).where(blob_parts.c.blob_number == blob, blob_parts.c.number == part))
    if numbers:
        with database.write() as connection:
            connection.execute(delete(blobs).where(blobs.c.number.in_(numbers)))


def blob_of_job(database: Database, lease: Lease) -> Blob | None:
    """The whole blob that an earlier step of the job stored, if any. Raises LeaseLost."""
    with holding(database, lease) as (connection, job), suppress(NoResultFound):
        return whole_blob(connection, job.number)
    return None


def whole_blob(connection: Connection, job_number: int) -> Blob:
    whole = (blobs.c.job_number == job_number) & (blobs.c.state == "whole")
    return Blob(*connection.execute(select(blobs.c.number, blobs.c.sha256).where(whole)).one())


def read_blob(database: Database, blob: Blob, raise_if_cancelled: Callable[[], None] = lambda: None) -> bytes:
    parts: list[bytes] = []
    while True:
        raise_if_cancelled()
        with database.read() as connection:
            own = blob_parts.c.blob_number == blob.number
            part = connection.scalar(select(blob_parts.c.content).where(own, blob_parts.c.number == len(parts)))
            state = connection.scalar(select(blobs.c.state).where(blobs.c.number == blob.number))
        if state != "whole":
            raise Unavailable("A stored file was replaced while it was being read. Try again.")
        if part is None:
            break
        parts.append(part)
    if sha256(content := b"".join(parts)).hexdigest() != blob.sha256:
        raise PplmError("A stored model or checkpoint is damaged. Restore the database, or train again.", "damaged")
    return content
