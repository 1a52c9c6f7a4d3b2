"""What a job's steps store for later ones, or for their own next attempt."""

from collections.abc import Iterator

from sqlalchemy import delete, insert, select

from pplm.store.database import Database
from pplm.store.queue.leases import Lease, holding
from pplm.store.tables import checkpoints


def write_checkpoint(database: Database, lease: Lease, number: int, content: bytes) -> None:
    """Store a part of the step's work for its next attempt, in place of any that has this number."""
    with holding(database, lease) as (connection, job):
        connection.execute(
            delete(checkpoints).where(checkpoints.c.job_number == job.number, checkpoints.c.chunk == number)
        )
        connection.execute(insert(checkpoints).values(job_number=job.number, chunk=number, content=content))


def read_checkpoint(database: Database, job_number: int, number: int) -> bytes | None:
    with database.read() as connection:
        own = checkpoints.c.job_number == job_number, checkpoints.c.chunk == number
        content: bytes | None = connection.scalar(select(checkpoints.c.content).where(*own))
    return content


def read_checkpoints(database: Database, job_number: int, after: int = -1) -> Iterator[bytes]:
    """The checkpoints of the chunks after that one, in order, each read in a transaction of its own."""
    chunk = after
    while True:
        with database.read() as connection:
            later = select(checkpoints).where(checkpoints.c.job_number == job_number, checkpoints.c.chunk > chunk)
            row = connection.execute(later.order_by(checkpoints.c.chunk).limit(1)).first()
        if row is None:
            return
        chunk = row.chunk
        yield row.content
