"""Counts over the whole deployment, from the jobs' rows alone so that they cost the same whatever the jobs' sizes."""

from dataclasses import dataclass

from sqlalchemy import func, select

from pplm.jobs.registry import KINDS
from pplm.spec.job import ACTIVE
from pplm.store.database import Database
from pplm.store.queue.fleet import Fleet
from pplm.store.tables import jobs, webhook_calls


@dataclass(frozen=True)
class QueueStats:
    jobs: dict[str, int]  # by status
    jobs_waiting: int  # that no live worker can take
    samples_stored: int
    samples_to_make: dict[str, int]  # by model, with the trained ones together
    tokens_stored: int
    webhook_calls: dict[str, int]  # by status


def read_stats(database: Database) -> QueueStats:
    generates = jobs.c.kind.in_([name for name, kind in KINDS.items() if kind.decodes])
    is_active = jobs.c.status.in_(ACTIVE)
    with database.read() as connection:
        active = connection.execute(select(*jobs.c["number", "model", "device_type"]).where(is_active)).all()
        waiting = sum(map(bool, map(Fleet(connection).why_waiting, active)))
        stored = select(func.sum(jobs.c.done), func.sum(jobs.c.tokens)).where(generates)
        samples, tokens = connection.execute(stored).one()
        to_make = select(jobs.c.model, func.sum(jobs.c.total - jobs.c.done)).where(generates, is_active)
        by_status = (select(table.c.status, func.count()).group_by(table.c.status) for table in (jobs, webhook_calls))
        of_jobs, of_calls, left = (
            {key or "trained": int(count) for key, count in connection.execute(query)}
            for query in (*by_status, to_make.group_by(jobs.c.model))
        )
    return QueueStats(of_jobs, waiting, int(samples or 0), left, int(tokens or 0), of_calls)
