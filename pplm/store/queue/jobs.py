"""What users do to jobs: submit, read, cancel, resume and delete."""

import json
from collections.abc import Mapping
from typing import Any
from uuid import uuid4

from sqlalchemy import Connection, delete, func, insert, select, update
from sqlalchemy.exc import IntegrityError

from pplm.catalog.resolve import Pinned
from pplm.errors import Conflict, Unavailable, quoted
from pplm.jobs.kind import Accepted
from pplm.jobs.registry import kind_of, spec_type
from pplm.spec.datasets.filters import ListFilter
from pplm.spec.job import ACTIVE, Job, Status
from pplm.spec.repeating import repeatable
from pplm.store.database import Database, now
from pplm.store.paging import newest_first
from pplm.store.queue.sources import add_sources, refuse_if_needed, source_jobs
from pplm.store.queue.transitions import JobRow, add_chunks, end_job, find_job, update_job
from pplm.store.queue.views import job_views
from pplm.store.results.attributes import StoredAttributes
from pplm.store.tables import attributes, chunks, declines, job_inputs, jobs


def find_submitted(database: Database, idempotency_key: str | None, request_digest: str) -> Job | None:
    """The job that this key made, if any. The same key with another request is a Conflict."""
    if idempotency_key is None:
        return None
    with database.read() as connection:
        job = connection.execute(select(jobs).where(jobs.c.idempotency_key == idempotency_key)).first()
        if job and job.request_digest != request_digest:
            raise Conflict(
                f"This Idempotency-Key made job {job.id} from another body. Use a new key.", "idempotency_conflict"
            )
        return job_views(database, connection, [job])[0] if job else None


def job_values(accepted: Accepted) -> tuple[dict[str, Any], dict[str, Any]]:
    """The rows for `insert_job`. They take long to make for a large job, so that is done outside its transaction."""
    new, needs = accepted.new, accepted.needs
    pins = {key: pinned.to_json() for key, pinned in needs.attributes.items()}
    job = new.model_dump(include={"kind", "name", "metadata", "priority", "webhook"})
    job |= {"request_digest": "", "total": new.spec.total()}
    job |= {"model": needs.model, "resolved": needs.resolved, "warnings": list(needs.warnings)}
    return job, {"spec": new.spec.model_dump_json(), "attributes": pins}


def insert_job(connection: Connection, job: Mapping[str, Any], inputs: Mapping[str, Any]) -> JobRow:
    """Store a job with its Prepare step."""
    for pin in inputs["attributes"].values():
        _hold_attribute(connection, pin)
    fresh = {"id": uuid4().hex, "status": "queued", "done": 0, "tokens": 0, "work_seconds": 0}
    row = connection.execute(insert(jobs).values(**job, **fresh, created_at=now(connection)).returning(jobs)).one()
    connection.execute(insert(job_inputs).values(job_number=row.number, **inputs))
    add_chunks(connection, row.number, "prepare", 0, [[]])
    return row


def _hold_attribute(connection: Connection, pin: Mapping[str, Any]) -> None:
    """Keep a stored attribute from being erased until this transaction ends. It may have been since it was pinned."""
    if pin["version"]:
        own = attributes.c.name == pin["name"], attributes.c.version == pin["version"]
        if connection.scalar(select(func.length(attributes.c.content)).where(*own).with_for_update(read=True)) == 0:
            raise Conflict(f"The attribute {quoted(pin['name'])} has just been deleted. Store it again.")


def create_job(database: Database, accepted: Accepted, request_digest: str, idempotency_key: str | None) -> Job:
    (job, inputs), ids = job_values(accepted), accepted.needs.jobs
    job |= {"idempotency_key": idempotency_key, "request_digest": request_digest}
    try:
        with database.write() as connection:
            # Locked, so that none is deleted before the build that needs it can be seen.
            job["total"] += sum(find_job(connection, each, lock=True).total for each in sorted(ids))
            row = insert_job(connection, job, inputs)
            if ids:
                add_sources(connection, row.number, ids, 0)
            return job_views(database, connection, [row])[0]
    except IntegrityError as error:
        if winner := find_submitted(database, idempotency_key, request_digest):
            return winner
        raise Unavailable("A job with this Idempotency-Key was made and deleted meanwhile. Try again.") from error


def get_job(database: Database, job_id: str) -> Job:
    with database.read() as connection:
        return _current(database, connection, job_id)


def needed_model(database: Database, job_id: str) -> str | None:
    """The model that a worker must serve to take the job, or None if any worker will do."""
    with database.read() as connection:
        model: str | None = connection.scalar(select(jobs.c.model).where(jobs.c.id == job_id))
    return model


def list_jobs(
    database: Database, status: Status | None, limit: int, after: int | None, wanted: ListFilter | None = None
) -> tuple[list[Job], str | None]:
    """A page of jobs, newest first, and the cursor of the next page if there is one."""
    wanted, query = wanted or ListFilter(), select(jobs)
    for column, value in (("status", status), ("name", wanted.name), ("kind", wanted.kind)):
        query = query if value is None else query.where(jobs.c[column] == value)
    with database.read() as connection:
        rows, cursor = newest_first(
            connection, query, jobs.c.number, limit, after, lambda job: wanted.matches(job.name, job.metadata)
        )
        return job_views(database, connection, rows), cursor


def get_spec(database: Database, job_id: str) -> dict[str, Any]:
    """The spec with what Prepare pinned, so that submitting it again repeats the job.

    A word list or description that has been deleted since is written out.
    """
    with database.read() as connection:
        job = find_job(connection, job_id)
        inputs = connection.execute(select(job_inputs).where(job_inputs.c.job_number == job.number)).one()
    stored, pins = StoredAttributes(database), [pin for pin in inputs.attributes.values() if pin["version"]]
    live = stored.versions() if pins else {}
    gone = [Pinned.from_json(pin, stored) for pin in pins if pin["version"] not in live.get(pin["name"], ())]
    return repeatable(json.loads(inputs.spec), job.resolved, gone)


def get_inputs(database: Database, job_id: str) -> tuple[Any, dict[str, Pinned]]:
    """The job's spec as it was admitted, and its attributes."""
    with database.read() as connection:
        job = find_job(connection, job_id)
        inputs = connection.execute(select(job_inputs).where(job_inputs.c.job_number == job.number)).one()
    stored = StoredAttributes(database)
    pinned = {key: Pinned.from_json(pin, stored) for key, pin in inputs.attributes.items()}
    return spec_type(kind_of(job.kind)).model_validate(json.loads(inputs.spec)), pinned


def cancel_job(database: Database, job_id: str) -> Job:
    with database.write() as connection:
        job = find_job(connection, job_id, lock=True)
        if job.status in ACTIVE:
            for each in (job, *source_jobs(connection, job.number, only_top_ups=True)):
                if each.status in ACTIVE:
                    end_job(connection, each, "cancelled", cancel_requested_at=now(connection))
        elif job.status != "cancelled":
            raise Conflict(f"The job has already {job.status}, so there is nothing to cancel.", "job_finished")
        return _current(database, connection, job_id)


def set_priority(database: Database, job_id: str, priority: int) -> Job:
    with database.write() as connection:
        job = find_job(connection, job_id, lock=True)
        if job.status == "succeeded":
            raise Conflict("The job has succeeded, so its priority no longer matters.", "job_finished")
        for each in (job, *source_jobs(connection, job.number, only_top_ups=True)):
            update_job(connection, each, priority=priority)
        return _current(database, connection, job_id)


def resume_job(database: Database, job_id: str, priority: int | None = None) -> Job:
    with database.write() as connection:
        job = find_job(connection, job_id, lock=True)
        if job.status == "succeeded":
            raise Conflict("The job has succeeded and lacks nothing. Submit its spec to run it again.", "job_finished")
        for each in (job, *source_jobs(connection, job.number, only_top_ups=True)):
            if priority is not None:
                update_job(connection, each, priority=priority)
            if each.status in ("failed", "cancelled"):
                tried = (chunks.c.job_number == each.number) & (chunks.c.state == "pending") & (chunks.c.attempts > 0)
                connection.execute(update(chunks).where(tried).values(attempts=0, not_before=None))
                connection.execute(delete(declines).where(declines.c.job_number == each.number))
                afresh = {"error": None, "finished_at": None, "cancel_requested_at": None, "retries": 0}
                update_job(connection, each, status="queued", **afresh)
        return _current(database, connection, job_id)


def delete_job(database: Database, job_id: str) -> None:
    with database.write() as connection:
        job = find_job(connection, job_id, lock=True)
        if job.status in ACTIVE:
            raise Conflict(f"The job is {job.status}. Cancel it first.", "job_active")
        refuse_if_needed(connection, job)
        connection.execute(delete(jobs).where(jobs.c.number == job.number))


def _current(database: Database, connection: Connection, job_id: str) -> Job:
    return job_views(database, connection, [find_job(connection, job_id)])[0]
