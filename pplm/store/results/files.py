"""Uploaded files, kept as they came."""

from collections.abc import Mapping
from hashlib import sha256
from typing import Any

from sqlalchemy import Connection, Row, delete, select
from sqlalchemy.dialects import postgresql, sqlite

from pplm.errors import NotFound, quoted
from pplm.spec.files import File, FileSummary
from pplm.store.database import Database, now
from pplm.store.paging import newest_first
from pplm.store.tables import files

_ABOUT = [column for column in files.c if column.name != "content"]


def add_file(database: Database, filename: str, content: bytes, about: Mapping[str, Any]) -> File:
    """Store a file. The same name and content give the same id, so an upload is safe to repeat."""
    file_id = sha256(filename.encode() + b"\0" + content).hexdigest()[:32]
    with database.write() as connection:
        insert = (sqlite if database.sqlite_file else postgresql).insert(files)
        row = {"id": file_id, "filename": filename, "content": content, "about": {**about, "bytes": len(content)}}
        connection.execute(insert.values(**row, created_at=now(connection)).on_conflict_do_nothing())
        return _view(_find(connection, file_id, *_ABOUT))


def get_file(database: Database, file_id: str) -> File:
    with database.read() as connection:
        return _view(_find(connection, file_id, *_ABOUT))


def get_content(database: Database, file_id: str) -> tuple[str, bytes]:
    """A file's name and content."""
    with database.read() as connection:
        row = _find(connection, file_id, files.c.filename, files.c.content)
    return row.filename, row.content


def list_files(database: Database, limit: int, after: int | None) -> tuple[list[FileSummary], str | None]:
    with database.read() as connection:
        rows, cursor = newest_first(connection, select(*_ABOUT), files.c.number, limit, after)
    return list(map(_view, rows)), cursor


def delete_file(database: Database, file_id: str) -> None:
    with database.write() as connection:
        connection.execute(delete(files).where(files.c.number == _find(connection, file_id, files.c.number).number))


def _find(connection: Connection, file_id: str, *columns: Any) -> Row[Any]:
    row = connection.execute(select(*columns).where(files.c.id == file_id)).first() if file_id.isalnum() else None
    if row is None:
        raise NotFound(f"There is no file {quoted(file_id)}. POST /v1/files uploads one and gives its id.")
    return row


def _view(row: Row[Any]) -> File:
    return File.model_validate({**row._mapping, **row.about})
