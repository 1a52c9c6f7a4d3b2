"""Submitting jobs, following and changing their state, and reading their samples."""

import logging
from collections.abc import Callable
from functools import reduce
from operator import or_
from typing import Any

from flask import url_for
from pydantic import BaseModel, ConfigDict, Field, RootModel

from pplm.jobs.cloning import cloned, editable
from pplm.jobs.registry import KINDS, spec_type
from pplm.spec import limits
from pplm.spec.datasets.filters import ListFilter, SampleFilter, check_among
from pplm.spec.fields import Metadata, Name, Request
from pplm.spec.job import Checked, Job, NewJob, Priority, Status
from pplm.spec.parsing import check_plain, parse
from pplm.store.database import Database
from pplm.store.queue import jobs
from pplm.store.results.sample_search import SamplePage, find_samples
from pplm_api.admission import admit, check
from pplm_api.operations import IDEMPOTENCY_KEY, PageQuery, Query, Routes, idempotency, json_body
from pplm_api.services import services

routes = Routes("jobs", "/v1/jobs")
_KEY_HEADER = {IDEMPOTENCY_KEY: "Sent again with the same body, it gives the same job."}
_AnyBody: Any = reduce(or_, (kind.body for kind in KINDS.values()))
_AnySpec: Any = reduce(or_, map(spec_type, KINDS.values()))
log = logging.getLogger(__name__)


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


class NewPriority(Request):
    priority: Priority


class Cancellation(Request):
    """It has no fields, so any that is sent is refused."""


class Resumption(Request):
    priority: Priority | None = None


class JobsQuery(ListFilter, PageQuery):
    status: Status | None = None


class JobPage(BaseModel):
    items: list[Job]
    next: str | None


class SamplesQuery(SampleFilter, Query):
    limit: int = Field(default=100, ge=1, le=limits.PAGE)
    after: int = Field(default=0, ge=0, lt=2**31, description="The `next` of the page before.")


def _url_of(job: Job) -> str:
    return url_for(".get_job", id=job.id)


@routes.post("", status=202, body=Submission, location=_url_of, headers=_KEY_HEADER, errors=[409])
def submit_job(database: Database, query: SubmitQuery) -> Job:
    """Submit a job"""
    check_plain(body := json_body())
    return _submit(database, body, lambda: body, query.preview)


@routes.post("/check", body=Submission, errors=[409])
def check_job(database: Database) -> Checked:
    """Check a job as submitting it would, and start nothing"""
    check_plain(body := json_body())
    accepted = check(body)
    new, needs = accepted.new, accepted.needs
    total = new.spec.total() + sum(jobs.get_job(database, each).progress.total for each in needs.jobs)
    unit = KINDS[new.kind].unit
    return Checked(kind=new.kind, total=total, unit=unit, warnings=list(needs.warnings), resolved=needs.resolved)


@routes.post("/<id>/clone", status=202, body=Changes, location=_url_of, headers=_KEY_HEADER, errors=[409])
def clone_job(database: Database, id: str, query: SubmitQuery) -> Job:
    """Submit a job again, with changes"""

    def make_body() -> Any:
        return cloned(jobs.get_job(database, id), jobs.get_spec(database, id), changes)

    parse(Changes, changes := json_body())
    return _submit(database, [id, changes], make_body, query.preview)


@routes.get("")
def list_jobs(database: Database, query: JobsQuery) -> JobPage:
    """List jobs, newest first"""
    check_among("kind", query.kind, KINDS, "kind of job")
    items, cursor = jobs.list_jobs(database, query.status, query.limit, query.after, query)
    return JobPage(items=items, next=cursor)


@routes.get("/<id>")
def get_job(database: Database, id: str) -> Job:
    """Poll a job"""
    return jobs.get_job(database, id)


@routes.patch("/<id>", errors=[409])
def change_job(database: Database, id: str, body: NewPriority) -> Job:
    """Change a job's priority, from its next step on"""
    job = jobs.set_priority(database, id, body.priority)
    log.info("Given priority %d", body.priority, extra={"job_id": id})
    return job


@routes.get("/<id>/spec", returns=Spec)
def get_spec(database: Database, id: str, query: SpecQuery) -> dict[str, Any]:
    """Get the spec with every default filled in, ready to submit again"""
    spec = jobs.get_spec(database, id)
    return editable(spec) if query.editable else spec


@routes.get("/<id>/samples", errors=[409])
def list_samples(database: Database, id: str, query: SamplesQuery) -> SamplePage:
    """Read samples, by default in the order they were stored

    With no `sort`, a reader that follows `next` while the job runs sees every matching sample once.
    """
    return find_samples(database, id, query, query.after, query.limit)


@routes.post("/<id>/cancel", errors=[409], body_is_optional=True)
def cancel_job(database: Database, id: str, body: Cancellation) -> Job:
    """Stop a job and keep its finished samples"""
    job = jobs.cancel_job(database, id)
    log.info("Cancelled", extra={"job_id": id})
    return job


@routes.post("/<id>/resume", errors=[409], body_is_optional=True)
def resume_job(database: Database, id: str, body: Resumption) -> Job:
    """Have a failed or cancelled job make what it lacks"""
    job = jobs.resume_job(database, id, body.priority)
    log.info("Resumed", extra={"job_id": id})
    _wake_for(job)
    return job


@routes.delete("/<id>", errors=[409])
def delete_job(database: Database, id: str) -> None:
    """Delete a job that has ended, with its samples"""
    jobs.delete_job(database, id)
    log.info("Deleted", extra={"job_id": id})


def _submit(database: Database, asked: Any, make_body: Callable[[], Any], preview: int | None) -> Job:
    """asked: what a repeat of the request, under the same key, must equal."""
    key, digest = idempotency([asked, preview] if preview else asked)
    if not (job := jobs.find_submitted(database, key, digest)):
        job = jobs.create_job(database, admit(make_body(), preview), digest, key)
        log.info("Accepted, with %d %s", job.progress.total, job.progress.unit, extra={"job_id": job.id})
        _wake_for(job)
    return job


def _wake_for(job: Job) -> None:
    """Ask a worker to look for the job. One that needs none of PPLM_MODELS is for any worker."""
    served, needed = services().settings.models, jobs.needed_model(services().database, job.id)
    services().broker.wake(needed if needed and needed in served else served[0])
