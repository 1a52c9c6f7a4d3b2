"""Uploaded files, kept as they came."""

from collections.abc import Mapping
from hashlib import sha256
from typing import Any

from sqlalchemy import Connection, Row, delete, select, update
from sqlalchemy.dialects import postgresql, sqlite

from pplm.errors import NotFound, quoted
from pplm.ingest.formats.decoding import detected
from pplm.spec.files import Choices, File, FileSummary, StoredFile
from pplm.store.database import Database, now
from pplm.store.paging import newest_first
from pplm.store.tables import files

_ABOUT = [column for column in files.c if column.name != "content"]


def add_file(database: Database, filename: str, content: bytes, about: Mapping[str, Any]) -> File:
    """Store a file. The same name and content give the same id, so an upload is safe to repeat."""
    file_id = _id_of(filename, content)
    with database.write() as connection:
        insert = (sqlite if database.sqlite_file else postgresql).insert(files)
        row = {"id": file_id, "filename": filename, "content": content, "about": {**about, "bytes": len(content)}}
        connection.execute(insert.values(**row, created_at=now(connection)).on_conflict_do_nothing())
        return _view(_find(connection, file_id, *_ABOUT))


def set_about(database: Database, file_id: str, about: Mapping[str, Any]) -> File:
    """Record how a file is read now."""
    with database.write() as connection:
        row = _find(connection, file_id, files.c.number, files.c.about)
        connection.execute(update(files).where(files.c.number == row.number).values(about={**row.about, **about}))
        return _view(_find(connection, file_id, *_ABOUT))


def earlier_choices(database: Database, filename: str, content: bytes) -> Choices:
    """The choices that were made for an earlier upload of this file."""
    with database.read() as connection:
        about = connection.scalar(select(files.c.about).where(files.c.id == _id_of(filename, content)))
    return Choices.model_validate((about or {}).get("choices", {}))


def get_file(database: Database, file_id: str) -> File:
    with database.read() as connection:
        return _view(_find(connection, file_id, *_ABOUT))


def get_content(database: Database, file_id: str) -> bytes:
    with database.read() as connection:
        return bytes(_find(connection, file_id, files.c.content).content)


def open_file(database: Database, file_id: str) -> StoredFile:
    with database.read() as connection:
        row = _find(connection, file_id, files.c.filename, files.c.content, files.c.about)
    # One that was stored with no record of its encoding was readable then, so it gets the best guess.
    about = row.about if "encoding" in row.about else {**row.about, "encoding": detected(row.content, 0)}
    return StoredFile(row.filename, row.content, _choices(about))


def list_files(database: Database, limit: int, after: int | None) -> tuple[list[FileSummary], str | None]:
    with database.read() as connection:
        rows, cursor = newest_first(connection, select(*_ABOUT), files.c.number, limit, after)
    return list(map(_view, rows)), cursor


def delete_file(database: Database, file_id: str) -> None:
    with database.write() as connection:
        connection.execute(delete(files).where(files.c.number == _find(connection, file_id, files.c.number).number))


def _id_of(filename: str, content: bytes) -> str:
    return sha256(filename.encode() + b"\0" + content).hexdigest()[:32]


def _choices(about: Mapping[str, Any]) -> Choices:
    """A file that was stored with no choices keeps the code page that it was shown in."""
    encoding = about.get("encoding") or "utf"
    return Choices.model_validate(about.get("choices", {} if encoding.startswith("utf") else {"encoding": encoding}))


def _find(connection: Connection, file_id: str, *columns: Any) -> Row[Any]:
    row = connection.execute(select(*columns).where(files.c.id == file_id)).first() if file_id.isalnum() else None
    if row is None:
        raise NotFound(f"There is no file {quoted(file_id)}. POST /v1/files uploads one and gives its id.")
    return row


def _view(row: Row[Any]) -> File:
    return File.model_validate({**row._mapping, **row.about, "choices": _choices(row.about)})
