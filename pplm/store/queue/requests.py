"""Jobs whose client waits on the line for them: making one, and following many at once."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from sqlalchemy import select

from pplm.jobs.kind import Accepted
from pplm.spec.job import ACTIVE, Status
from pplm.spec.resolved import Resolved
from pplm.store.database import Database
from pplm.store.erasure import Retention
from pplm.store.queue.jobs import insert_job, job_values
from pplm.store.tables import chunks, jobs


@dataclass(frozen=True)
class RequestState:
    status: Status = "queued"
    is_prepared: bool = False
    error: dict[str, Any] | None = None
    warnings: list[str] = field(default_factory=list)
    resolved: Resolved = field(default_factory=Resolved)
    texts: Mapping[int, str] = field(default_factory=dict)  # so far, by sample index, if the job streams

    @property
    def is_active(self) -> bool:
        return self.status in ACTIVE


def create_request(
    database: Database, accepted: Accepted, streams: bool, retention: Retention | None = None
) -> tuple[str, datetime]:
    """Store a job that may share its batch, and return its id and time. streams: its text is read as it grows."""
    job, inputs = job_values(accepted)
    job |= {"shares_batch": bool(accepted.needs.model), "streams": streams, "retention": retention}
    with database.write() as connection:
        row = insert_job(connection, job, inputs)
    return row.id, row.created_at


def read_states(database: Database, job_ids: Collection[str]) -> dict[str, RequestState]:
    """Each job's state. One that has been deleted counts as cancelled."""
    columns = jobs.c["number", "id", "status", "device_type", "error", "warnings", "resolved", "streams"]
    texts: dict[int, dict[int, str]] = defaultdict(dict)
    with database.read() as connection:
        rows = connection.execute(select(*columns).where(jobs.c.id.in_(job_ids))).all()
        if streaming := [row.number for row in rows if row.streams and row.status == "running"]:
            begun = chunks.c.job_number.in_(streaming) & chunks.c.texts.is_not(None)
            for number, own in connection.execute(select(chunks.c.job_number, chunks.c.texts).where(begun)):
                texts[number] |= {int(index): text for index, text in own.items()}
    found = {
        row.id: RequestState(
            row.status, row.device_type is not None, row.error, row.warnings, row.resolved, texts[row.number]
        )
        for row in rows
    }
    return dict.fromkeys(job_ids, RequestState("cancelled")) | found
