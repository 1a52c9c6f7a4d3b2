"""Submitting jobs, and following and changing their state."""

import logging
from collections.abc import Callable
from functools import reduce
from operator import or_
from typing import Any

from flask import Blueprint, Response, jsonify, url_for
from pydantic import BaseModel, ConfigDict, Field, RootModel

from pplm.jobs.cloning import cloned, editable
from pplm.jobs.registry import KINDS, spec_type
from pplm.spec import limits
from pplm.spec.fields import Metadata, Name, Request
from pplm.spec.job import Checked, Job, NewJob, Status
from pplm.spec.parsing import check_plain, parse
from pplm.store.queue import jobs
from pplm_api.admission import admit, check
from pplm_api.idempotency import KEY, idempotency_key, request_digest
from pplm_api.operations import Operation, PageQuery, Query, json_body, query_string, reply
from pplm_api.services import services

blueprint = Blueprint("jobs", __name__, url_prefix="/v1/jobs")
_KEY_HEADER = {KEY: "Sent again with the same body, it gives the same job."}
log = logging.getLogger(__name__)


_AnyBody: Any = reduce(or_, (kind.body for kind in KINDS.values()))
_AnySpec: Any = reduce(or_, map(spec_type, KINDS.values()))


class Submission(RootModel[_AnyBody]):
    model_config = ConfigDict(json_schema_extra=NewJob.model_config["json_schema_extra"])


class Spec(RootModel[_AnySpec]):
    pass


class SubmitQuery(Query):
    preview: int | None = Field(
        default=None, ge=1, le=limits.PAGE, description="Make only about so many samples, shared among the conditions."
    )


class SpecQuery(Query):
    editable: bool = Field(default=False, description="Leave out what was pinned, and what conditions only inherit.")


class Changes(Request):
    """A JSON merge patch of a job's body: objects are merged, lists are replaced, and null restores a default."""

    name: Name | None = None
    metadata: Metadata | None = None
    priority: int | None = None
    webhook: str | None = None
    spec: dict[str, Any] | None = None


class JobsQuery(PageQuery):
    status: Status | None = None


class JobPage(BaseModel):
    items: list[Job]
    next: str | None


@blueprint.post("")
@Operation(Job, 202, body=Submission, query=SubmitQuery, headers=_KEY_HEADER, errors=[409])
def submit_job() -> Response:
    """Submit a job"""
    check_plain(body := json_body())
    return _submit(body, lambda: body)


@blueprint.post("/check")
@Operation(Checked, body=Submission, errors=[409])
def check_job() -> Response:
    """Check a job as submitting it would, and start nothing"""
    check_plain(body := json_body())
    accepted = check(body)
    new, needs = accepted.new, accepted.needs
    total = new.spec.total() + sum(jobs.get_job(services().database, each).progress.total for each in needs.jobs)
    unit = KINDS[new.kind].unit
    return reply(Checked(kind=new.kind, total=total, unit=unit, warnings=list(needs.warnings), resolved=needs.resolved))


@blueprint.post("/<id>/clone")
@Operation(Job, 202, body=Changes, query=SubmitQuery, headers=_KEY_HEADER, errors=[409])
def clone_job(id: str) -> Response:
    """Submit a job again, with changes"""
    parse(Changes, changes := json_body())
    database = services().database
    return _submit([id, changes], lambda: cloned(jobs.get_job(database, id), jobs.get_spec(database, id), changes))


@blueprint.get("")
@Operation(JobPage, query=JobsQuery)
def list_jobs() -> Response:
    """List jobs, newest first"""
    query = parse(JobsQuery, query_string())
    items, cursor = jobs.list_jobs(services().database, query.status, query.limit, query.after)
    return reply(JobPage(items=items, next=cursor))


@blueprint.get("/<id>")
@Operation(Job)
def get_job(id: str) -> Response:
    """Poll a job"""
    return reply(jobs.get_job(services().database, id))


@blueprint.get("/<id>/spec")
@Operation(Spec, query=SpecQuery)
def get_spec(id: str) -> Response:
    """Get the spec with every default filled in, ready to submit again"""
    query, spec = parse(SpecQuery, query_string()), jobs.get_spec(services().database, id)
    return jsonify(editable(spec) if query.editable else spec)


@blueprint.post("/<id>/cancel")
@Operation(Job, errors=[409])
def cancel_job(id: str) -> Response:
    """Stop a job and keep its finished samples"""
    job = jobs.cancel_job(services().database, id)
    log.info("Cancelled", extra={"job_id": id})
    return reply(job)


@blueprint.post("/<id>/resume")
@Operation(Job, errors=[409])
def resume_job(id: str) -> Response:
    """Have a failed or cancelled job make what it lacks"""
    job = jobs.resume_job(services().database, id)
    log.info("Resumed", extra={"job_id": id})
    _wake_for(job)
    return reply(job)


@blueprint.delete("/<id>")
@Operation(status=204, errors=[409])
def delete_job(id: str) -> Response:
    """Delete a job that has ended, with its samples"""
    jobs.delete_job(services().database, id)
    log.info("Deleted", extra={"job_id": id})
    return Response(status=204)


def _submit(asked: Any, make_body: Callable[[], Any]) -> Response:
    """asked: what a repeat of the request, under the same key, must equal."""
    key, database = idempotency_key(), services().database
    preview = parse(SubmitQuery, query_string()).preview
    digest = request_digest([asked, preview] if preview else asked)
    if not (job := jobs.find_submitted(database, key, digest)):
        job = jobs.create_job(database, admit(make_body(), preview), digest, key)
        log.info("Accepted, with %d %s", job.progress.total, job.progress.unit, extra={"job_id": job.id})
        _wake_for(job)
    return reply(job, 202, url_for(".get_job", id=job.id))


def _wake_for(job: Job) -> None:
    """Ask a worker to look for the job. One that needs none of PPLM_MODELS is for any worker."""
    served, needed = services().settings.models, jobs.needed_model(services().database, job.id)
    services().broker.wake(needed if needed and needed in served else served[0])
