"""What users do to jobs: submit, read, cancel, resume and delete."""

import json
from base64 import b64decode, b64encode
from collections.abc import Mapping, Sequence
from hashlib import sha256
from typing import Any
from uuid import uuid4

from sqlalchemy import Connection, delete, insert, select, update
from sqlalchemy.exc import IntegrityError

from pplm.catalog.builtin import BUILTIN_VERSION
from pplm.catalog.definitions import BagDefinition, Definition, HeadDefinition
from pplm.catalog.resolve import Pinned
from pplm.errors import Conflict, Unavailable
from pplm.spec.generate import GenerateSpec
from pplm.spec.job import ACTIVE, AnyNewJob, Job, Progress, Status
from pplm.store import webhooks, workers
from pplm.store.attributes import StoredAttributes
from pplm.store.database import Database, now
from pplm.store.tables import chunks, job_inputs, jobs
from pplm.store.transitions import JobRow, add_chunks, end_job, find_job, update_job

_UNITS = {"generate": "samples", "train_classifier": "examples"}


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
        return _views(connection, [job])[0] if job else None


def create_job(
    database: Database,
    new: AnyNewJob,
    attributes: Mapping[str, Pinned],
    request_digest: str,
    idempotency_key: str | None,
) -> Job:
    """Store a job whose spec has been resolved, with its Prepare step."""
    spec = new.spec
    inputs = {"spec": spec.model_dump_json(), "attributes": {key: _pin(pinned) for key, pinned in attributes.items()}}
    versions = {
        key: {"version": pinned.version, "sha256": sha256(pinned.definition.to_bytes()).hexdigest()}
        for key, pinned in attributes.items()
    }
    job = {
        **new.model_dump(include={"kind", "name", "metadata", "priority", "webhook"}),
        "id": uuid4().hex,
        "idempotency_key": idempotency_key,
        "request_digest": request_digest,
        "status": "queued",
        "model": spec.model,
        "total": spec.total_samples() if isinstance(spec, GenerateSpec) else len(spec.examples),
        "warnings": [],
        "resolved": {"seed": spec.seed, "model": spec.model, "attributes": versions},
    }
    try:
        with database.write() as connection:
            values = insert(jobs).values(**job, done=0, tokens=0, work_seconds=0, created_at=now(connection))
            row = connection.execute(values.returning(jobs)).one()
            connection.execute(insert(job_inputs).values(job_number=row.number, **inputs))
            add_chunks(connection, row.number, "prepare", 0, [[]])
            return _views(connection, [row])[0]
    except IntegrityError as error:
        if winner := find_submitted(database, idempotency_key, request_digest):
            return winner
        raise Unavailable("A job with this Idempotency-Key was made and deleted meanwhile. Try again.") from error


def get_job(database: Database, job_id: str) -> Job:
    with database.read() as connection:
        return _current(connection, job_id)


def list_jobs(database: Database, status: Status | None, limit: int, after: int | None) -> tuple[list[Job], int | None]:
    """A page of jobs, newest first, and the cursor of the next page if there is one."""
    query = select(jobs).order_by(jobs.c.number.desc()).limit(limit + 1)
    if status:
        query = query.where(jobs.c.status == status)
    if after is not None:
        query = query.where(jobs.c.number < after)
    with database.read() as connection:
        rows = connection.execute(query).all()
        return _views(connection, rows[:limit]), rows[limit - 1].number if len(rows) > limit else None


def get_spec(database: Database, job_id: str) -> dict[str, Any]:
    """With what Prepare pinned, so that submitting it again repeats the job."""
    with database.read() as connection:
        job = find_job(connection, job_id)
        text = connection.execute(select(job_inputs.c.spec).where(job_inputs.c.job_number == job.number)).scalar_one()
    spec: dict[str, Any] = json.loads(text)
    pinned = {"revision": "model_revision", "batch_size": "batch_size"}
    return spec | {field: job.resolved[name] for field, name in pinned.items() if name in job.resolved}


def get_inputs(database: Database, job_id: str) -> tuple[GenerateSpec, dict[str, Pinned]]:
    with database.read() as connection:
        job = find_job(connection, job_id)
        inputs = connection.execute(select(job_inputs).where(job_inputs.c.job_number == job.number)).one()
    stored = StoredAttributes(database)
    attributes = {
        key: Pinned(_pinned_definition(pin, stored), pin["name"], pin["version"], pin["label"])
        for key, pin in inputs.attributes.items()
    }
    return GenerateSpec.model_validate(json.loads(inputs.spec)), attributes


def cancel_job(database: Database, job_id: str) -> Job:
    with database.write() as connection:
        job = find_job(connection, job_id, lock=True)
        if job.status in ACTIVE:
            end_job(connection, job, "cancelled", cancel_requested_at=now(connection))
        elif job.status != "cancelled":
            raise Conflict(f"The job has already {job.status}, so there is nothing to cancel.", "job_finished")
        return _current(connection, job_id)


def resume_job(database: Database, job_id: str) -> Job:
    with database.write() as connection:
        job = find_job(connection, job_id, lock=True)
        if job.status == "succeeded":
            raise Conflict("The job has succeeded and lacks nothing. Submit its spec to run it again.", "job_finished")
        if job.status not in ACTIVE:
            tried = (chunks.c.job_number == job.number) & (chunks.c.state == "pending") & (chunks.c.attempts > 0)
            connection.execute(update(chunks).where(tried).values(attempts=0, not_before=None))
            afresh = {"error": None, "finished_at": None, "cancel_requested_at": None, "setbacks": 0}
            update_job(connection, job, status="queued", **afresh)
        return _current(connection, job_id)


def delete_job(database: Database, job_id: str) -> None:
    with database.write() as connection:
        job = find_job(connection, job_id, lock=True)
        if job.status in ACTIVE:
            raise Conflict(f"The job is {job.status}. Cancel it first.", "job_active")
        connection.execute(delete(jobs).where(jobs.c.number == job.number))


def _pin(pinned: Pinned) -> dict[str, Any]:
    """Bags and built-in heads are copied, because a later release may ship others under the same names."""
    pin: dict[str, Any] = {"name": pinned.name, "version": pinned.version, "label": pinned.label}
    if isinstance(pinned.definition, BagDefinition):
        pin["words"] = pinned.definition.words
    elif pinned.version == BUILTIN_VERSION:
        pin["head"] = b64encode(pinned.definition.to_bytes()).decode()
    return pin


def _pinned_definition(pin: Mapping[str, Any], stored: StoredAttributes) -> Definition:
    if "words" in pin:
        return BagDefinition(tuple(pin["words"]))
    if "head" in pin:
        return HeadDefinition.from_bytes(b64decode(pin["head"]))
    return stored.definition(pin["name"], pin["version"])


def _current(connection: Connection, job_id: str) -> Job:
    return _views(connection, [find_job(connection, job_id)])[0]


def _views(connection: Connection, rows: Sequence[JobRow]) -> list[Job]:
    time, live = now(connection), workers.alive(connection)

    def view(job: JobRow) -> Job:
        waiting = workers.why_waiting(job.model, job.device_type, live) if job.status in ACTIVE else None
        eta = None if waiting else job.expected_at and round(max((job.expected_at - time).total_seconds(), 0), 1)
        decodes = job.kind == "generate" and job.work_seconds
        speed = {"tokens_per_second": round(job.tokens / job.work_seconds, 1)} if decodes else {}
        derived = {
            "progress": Progress(done=job.done, total=job.total, unit=_UNITS[job.kind], eta_seconds=eta),
            "waiting": waiting,
            "webhook_call": webhooks.latest_call(connection, job) if job.webhook else None,
            "resolved": job.resolved | speed,
        }
        return Job.model_validate({**job._mapping, **derived})

    return list(map(view, rows))
