"""The jobs that a build reads. It is not claimed while any of them is queued or running."""

from collections.abc import Sequence

from sqlalchemy import ColumnElement, Connection, exists, func, insert, select

from pplm.errors import Conflict
from pplm.spec.job import ACTIVE
from pplm.store.database import Database
from pplm.store.queue.transitions import JobRow, find_job
from pplm.store.tables import datasets, job_sources, jobs

_source = jobs.alias("source")


def awaits_a_source() -> ColumnElement[bool]:
    """Whether a row of `jobs` reads a job that is still queued or running."""
    its_own = job_sources.c.job_number == jobs.c.number, job_sources.c.source_id == _source.c.id
    return exists().where(*its_own, _source.c.status.in_(ACTIVE))


def add_sources(connection: Connection, job_number: int, ids: Sequence[str], top_up_round: int) -> None:
    first = connection.execute(select(func.count()).where(job_sources.c.job_number == job_number)).scalar_one()
    rows = [{"position": at, "source_id": each} for at, each in enumerate(ids, first)]
    connection.execute(insert(job_sources).values(job_number=job_number, round=top_up_round), rows)


def source_jobs(connection: Connection, job_number: int, only_top_ups: bool = False) -> Sequence[JobRow]:
    """The jobs that a build reads and that still exist. Top-ups are read in order to change them, so are locked."""
    query = select(jobs).join(job_sources, job_sources.c.source_id == jobs.c.id)
    query = query.where(job_sources.c.job_number == job_number).order_by(job_sources.c.position)
    return connection.execute(
        query.where(job_sources.c.round > 0).with_for_update(of=jobs) if only_top_ups else query
    ).all()


def list_sources(database: Database, job_id: str) -> dict[str, int]:
    """The id of each job that a build reads, with its round of top-ups."""
    with database.read() as connection:
        query = select(job_sources).where(job_sources.c.job_number == find_job(connection, job_id).number)
        return {row.source_id: row.round for row in connection.execute(query.order_by(job_sources.c.position))}


def refuse_if_needed(connection: Connection, job: JobRow) -> None:
    readers = select(job_sources.c.job_number).where(job_sources.c.source_id == job.id)
    # In this order, so that a build which ends between the two statements is not missed.
    if build := connection.scalar(
        select(jobs.c.id).where(jobs.c.number.in_(readers), jobs.c.status.in_(ACTIVE)).limit(1)
    ):
        raise Conflict(f"Job {build} is building a dataset from this job. Cancel that first.", "job_needed")
    needs = datasets.c.job_number.in_(readers) | (datasets.c.job_number == job.number)
    if dataset := connection.scalar(select(datasets.c.id).where(needs).limit(1)):
        raise Conflict(f"The dataset {dataset} needs this job. Delete that first.", "job_needed")
