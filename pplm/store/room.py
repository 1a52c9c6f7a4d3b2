"""Whether the database has room to write."""

import secrets

from sqlalchemy import delete, insert

from pplm.errors import DiskFull, Unavailable
from pplm.store.database import FULL_DISK, Database, now
from pplm.store.tables import workers

_PROBE_BYTES = 2**14  # more than a page, which may have room left on a disk that has none
_TRUSTED_SECONDS = 5


def check_room(database: Database) -> None:
    """Raise DiskFull, or Unavailable if a server takes no writes.

    A server's disk cannot be seen from here, nor can a quota, so it writes a row and deletes it before anyone sees it.
    """
    if database.is_full() or database.seconds_since_write() > _TRUSTED_SECONDS:
        try:
            with database.write(patience=0.2) as connection:
                time, name = now(connection), secrets.token_hex()
                about = {"models": [], "device": "", "threads": 0, "version": "", "seen_at": time, "expires_at": time}
                filling = secrets.token_urlsafe(_PROBE_BYTES)
                connection.execute(insert(workers).values(name=name, device_name=filling, **about))
                connection.execute(delete(workers).where(workers.c.name == name))
        except Unavailable as error:
            # On SQLite any other cause is a writer that has its turn.
            if isinstance(error, DiskFull) or not database.sqlite_file:
                raise
    if database.is_full():
        raise DiskFull(FULL_DISK)
