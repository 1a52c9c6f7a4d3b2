"""Reading back what the chunks of a job have stored for its later steps."""

from collections.abc import Iterator

from sqlalchemy import select

from pplm.store.database import Database
from pplm.store.tables import checkpoints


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
