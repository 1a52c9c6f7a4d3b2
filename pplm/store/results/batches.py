"""The batches of the OpenAI endpoint. A batch names its jobs, and those hold its state and its results."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from sqlalchemy import Connection, Row, delete, func, insert, select, update
from sqlalchemy.exc import IntegrityError

from pplm.errors import Conflict, NotFound, quoted
from pplm.jobs.kind import Accepted
from pplm.spec.job import ACTIVE, Status
from pplm.spec.resolved import Resolved
from pplm.store.database import Database, now
from pplm.store.queue.jobs import insert_job, job_values
from pplm.store.queue.leases import Lease, holding
from pplm.store.queue.transitions import end_job, update_job
from pplm.store.tables import batches, jobs, refused_lines

# A job with fewer samples than a usual batch has rows shares its batch with others.
_FEW_SAMPLES = 64
_SUMMARY = batches.c["number", "id", "about", "jobs", "created_at"]


@dataclass(frozen=True)
class BatchJob:
    id: str
    requests: int
    model: str
    status: Status | None = None  # None once it has been deleted
    done: int = 0
    total: int = 0
    error: dict[str, Any] | None = None
    warnings: Sequence[str] = ()
    finished_at: datetime | None = None
    resolved: Resolved = field(default_factory=Resolved)
    refused: int = 0  # of its requests, which its `total` leaves out


@dataclass(frozen=True)
class StoredBatch:
    id: str
    about: Mapping[str, Any]  # as it was given, with the count of the `refused` and the kinds of `deleted` files
    jobs: list[BatchJob]
    created_at: datetime


def find_submitted(database: Database, idempotency_key: str | None, request_digest: str) -> str | None:
    """The id of the batch that this key made, if any. The same key with another request is a Conflict."""
    if idempotency_key is None:
        return None
    with database.read() as connection:
        query = select(batches.c.id, batches.c.request_digest).where(batches.c.idempotency_key == idempotency_key)
        row = connection.execute(query).first()
    if row and row.request_digest != request_digest:
        raise Conflict(
            f"This Idempotency-Key made batch_{row.id} from another body. Use a new key.", "idempotency_conflict"
        )
    return row.id if row else None


def create_batch(
    database: Database,
    batch_id: str,
    about: Mapping[str, Any],
    own_jobs: Sequence[tuple[Accepted, int]],
    refused: Sequence[Any],
    idempotency_key: str | None,
    request_digest: str,
) -> str:
    """Store a batch and its jobs together, and return its id, or that of the batch that took the key meanwhile.

    own_jobs: each with the number of its requests.
    """
    values = [job_values(accepted) for accepted, _ in own_jobs]
    stored = {"id": batch_id, "about": {**about, "refused": len(refused), "deleted": []}, "refused": refused}
    key = {"idempotency_key": idempotency_key, "request_digest": request_digest}
    try:
        with database.write() as connection:
            listed = []
            for (job, inputs), (accepted, requests) in zip(values, own_jobs, strict=True):
                shares = bool(job["model"]) and job["total"] < _FEW_SAMPLES
                row = insert_job(connection, job | {"shares_batch": shares, "in_batch": True}, inputs)
                listed.append({"id": row.id, "requests": requests, "model": accepted.new.spec.model})
            connection.execute(insert(batches).values(**stored, **key, jobs=listed, created_at=now(connection)))
    except IntegrityError:
        if winner := find_submitted(database, idempotency_key, request_digest):
            return winner
        raise
    return batch_id


def refuse_lines(database: Database, lease: Lease, messages: Mapping[int, str], total: int) -> None:
    """Store why a job leaves out these lines, in place of an earlier attempt's. total: the samples of the others."""
    with holding(database, lease) as (connection, job):
        connection.execute(delete(refused_lines).where(refused_lines.c.job_number == job.number))
        if rows := [{"job_number": job.number, "line": line, "message": each} for line, each in messages.items()]:
            connection.execute(insert(refused_lines), rows)
        update_job(connection, job, total=total)


def lines_refused_by(database: Database, job_id: str) -> dict[int, str]:
    query = select(refused_lines.c.line, refused_lines.c.message).join(jobs).where(jobs.c.id == job_id)
    with database.read() as connection:
        return {row.line: row.message for row in connection.execute(query.order_by(refused_lines.c.line))}


def get_batch(database: Database, batch_id: str) -> StoredBatch:
    with database.read() as connection:
        return _view(connection, _find(connection, batch_id))


def list_batches(database: Database, limit: int, after: str) -> list[StoredBatch]:
    """The newest, or those that are older than the batch `after`."""
    query = select(*_SUMMARY).order_by(batches.c.number.desc()).limit(limit)
    with database.read() as connection:
        query = query.where(batches.c.number < _find(connection, after).number) if after else query
        return [_view(connection, row) for row in connection.execute(query).all()]


def refused_requests(database: Database, batch_id: str) -> list[Any]:
    with database.read() as connection:
        return list(connection.execute(select(batches.c.refused).where(batches.c.id == batch_id)).scalar_one())


def cancel_batch(database: Database, batch_id: str) -> StoredBatch:
    with database.write() as connection:
        row = _find(connection, batch_id)
        active = jobs.c.id.in_([each["id"] for each in row.jobs]) & jobs.c.status.in_(ACTIVE)
        for job in connection.execute(select(jobs).where(active).order_by(jobs.c.number).with_for_update()).all():
            end_job(connection, job, "cancelled", cancel_requested_at=now(connection))
        return _view(connection, row)


def mark_deleted(database: Database, batch_id: str, kind: str) -> None:
    """Note that one of the batch's result files is to be served no more. Its jobs keep their samples."""
    own = batches.c.id == batch_id
    with database.write() as connection:
        about = connection.execute(select(batches.c.about).where(own).with_for_update()).scalar_one()
        connection.execute(update(batches).where(own).values(about=about | {"deleted": [*about["deleted"], kind]}))
        if kind == "error":  # whose messages may quote their lines
            connection.execute(update(batches).where(own).values(refused=[]))


def _find(connection: Connection, batch_id: str) -> Row[Any]:
    row = connection.execute(select(*_SUMMARY).where(batches.c.id == batch_id)).first() if batch_id.isalnum() else None
    if row is None:
        raise NotFound(f"There is no batch {quoted(f'batch_{batch_id}')}. GET /openai/v1/batches lists them.")
    return row


def _view(connection: Connection, row: Row[Any]) -> StoredBatch:
    refused = select(func.count()).where(refused_lines.c.job_number == jobs.c.number).scalar_subquery().label("refused")
    columns = *jobs.c["id", "status", "done", "total", "error", "warnings", "finished_at", "resolved"], refused
    rows = connection.execute(select(*columns).where(jobs.c.id.in_([each["id"] for each in row.jobs]))).mappings()
    found = {each["id"]: dict(each) for each in rows}
    own = [BatchJob(**each | found.get(each["id"], {})) for each in row.jobs]
    return StoredBatch(row.id, row.about, own, row.created_at)
