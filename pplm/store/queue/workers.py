"""The workers that are alive, and what they serve. This is for people to read: claims do not depend on it."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Any

from sqlalchemy import Connection, Row, delete, insert, select

from pplm.spec.worker import LiveWorker, WorkerProfile, WorkerStep
from pplm.store.database import Database, now
from pplm.store.tables import chunks, jobs, workers


def announce(database: Database, profile: WorkerProfile, seconds: float) -> None:
    """Record that a worker is alive, which holds for so many seconds."""
    with database.write() as connection:
        time = now(connection)
        stale = select(workers.c.name).where(workers.c.expires_at < time).with_for_update(skip_locked=True)
        connection.execute(delete(workers).where((workers.c.name == profile.name) | workers.c.name.in_(stale)))
        life = {"seen_at": time, "expires_at": time + timedelta(seconds=seconds)}
        connection.execute(insert(workers).values(**profile.model_dump(), **life))


def retire(database: Database, name: str) -> None:
    with database.write() as connection:
        connection.execute(delete(workers).where(workers.c.name == name))


def list_workers(database: Database) -> list[LiveWorker]:
    with database.read() as connection:
        step = jobs.c.id.label("job"), chunks.c.phase, chunks.c.number.label("chunk"), chunks.c.claimed_at
        leased = select(chunks.c.worker, *step).join(jobs).where(chunks.c.expires_at >= now(connection))
        rows = connection.execute(leased.order_by(chunks.c.expires_at)).mappings()
        steps = {row["worker"]: WorkerStep.model_validate(dict(row)) for row in rows}
        return [LiveWorker.model_validate({**row._mapping, "step": steps.get(row.name)}) for row in alive(connection)]


def alive(connection: Connection) -> Sequence[Row[Any]]:
    query = select(workers).where(workers.c.expires_at >= now(connection))
    return connection.execute(query.order_by(workers.c.name)).all()


def why_waiting(model: str | None, device_type: str | None, live: Sequence[Row[Any]]) -> str | None:
    """Why no live worker can take a job for this model that is pinned to this type of device; None if one can."""
    if not live:
        return "No worker is alive. Start one with `pplm worker`, on the same database and broker."
    if model is None:
        return None
    devices = {worker.device.partition(":")[0] for worker in live if model in worker.models}
    if not devices:
        return f"No live worker serves {model}. Start one that has it in PPLM_MODELS."
    if device_type not in (None, *devices):
        return (
            f"The job began on {device_type}, and no live worker serves {model} on such a device. "
            "Start one, or submit the job again to run it on another."
        )
    return None
