"""The transaction that ends a job stores its webhook call, so none is lost. A sender claims it when it is due."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from sqlalchemy import ColumnElement, Connection, Row, func, insert, select, update

from pplm.spec.job import WebhookCall
from pplm.store.database import Database, now
from pplm.store.tables import jobs, webhook_calls

RETRY_SECONDS: Sequence[float] = (5, 30, 5 * 60, 30 * 60, 2 * 3600, 5 * 3600, 10 * 3600, 10 * 3600)
# A claimed call is due again after this, in case its sender has died.
CLAIM_SECONDS = 30
_CALLS_A_CLAIM = 32


@dataclass(frozen=True)
class DueCall:
    job_id: str
    job_number: int
    number: int
    url: str
    body: str
    attempt: int


def add_call(connection: Connection, job_number: int) -> None:
    """Store the webhook call of a job that this transaction has ended."""
    job = connection.execute(select(jobs).where(jobs.c.number == job_number)).one()
    data = {field: getattr(job, field) for field in ("id", "kind", "name", "metadata", "status", "error")}
    body = json.dumps({"type": f"job.{job.status}", "timestamp": job.finished_at.isoformat(), "data": data})
    earlier = connection.execute(select(func.count()).where(webhook_calls.c.job_number == job_number)).scalar_one()
    call = {"number": earlier + 1, "body": body, "status": "pending", "attempts": 0, "due_at": job.finished_at}
    connection.execute(insert(webhook_calls).values(job_number=job_number, **call))


def latest_call(connection: Connection, job: Row[Any]) -> WebhookCall | None:
    query = select(webhook_calls).where(webhook_calls.c.job_number == job.number)
    row = connection.execute(query.order_by(webhook_calls.c.number.desc()).limit(1)).mappings().first()
    return WebhookCall.model_validate(dict(row)) if row else None


def claim_due(database: Database) -> list[DueCall]:
    def due(connection: Connection) -> Any:
        query = select(webhook_calls, jobs.c.id, jobs.c.webhook).join(jobs)
        return query.where(webhook_calls.c.due_at <= now(connection)).order_by(webhook_calls.c.due_at)

    # Seldom is any, and on SQLite a write holds up the workers.
    with database.read() as connection:
        if connection.execute(due(connection).limit(1)).first() is None:
            return []
    with database.write() as connection:
        locked = due(connection).limit(_CALLS_A_CLAIM).with_for_update(of=webhook_calls, skip_locked=True)
        calls = [
            DueCall(row.id, row.job_number, row.number, row.webhook, row.body, row.attempts + 1)
            for row in connection.execute(locked).all()
        ]
        later = now(connection) + timedelta(seconds=CLAIM_SECONDS)
        for call in calls:
            connection.execute(update(webhook_calls).where(_row(call)).values(attempts=call.attempt, due_at=later))
    return calls


def record_attempt(database: Database, call: DueCall, error: str | None, is_final: bool = False) -> None:
    """Store how an attempt ended, and when the next is due. `error` is None if the receiver took the call."""
    with database.write() as connection:
        status, due_at = "failed" if error else "delivered", None
        if error and not is_final and call.attempt <= len(RETRY_SECONDS):
            status, due_at = "pending", now(connection) + timedelta(seconds=RETRY_SECONDS[call.attempt - 1])
        still_claimed = _row(call) & (webhook_calls.c.attempts == call.attempt)
        connection.execute(update(webhook_calls).where(still_claimed).values(status=status, due_at=due_at, error=error))


def _row(call: DueCall) -> ColumnElement[bool]:
    return (webhook_calls.c.job_number == call.job_number) & (webhook_calls.c.number == call.number)
