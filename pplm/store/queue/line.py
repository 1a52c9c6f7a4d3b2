"""Which jobs a job waits behind. This is for people to read: claims do not depend on it."""

from collections.abc import Sequence
from functools import cached_property

from sqlalchemy import Connection, select

from pplm.errors import quoted
from pplm.spec import limits
from pplm.spec.job import ACTIVE
from pplm.store.queue.fleet import Fleet
from pplm.store.queue.sources import awaits_a_source
from pplm.store.queue.transitions import JobRow
from pplm.store.tables import chunks, jobs

MOST_NAMED = 20


class Line:
    def __init__(self, connection: Connection, fleet: Fleet) -> None:
        self._connection, self._fleet = connection, fleet

    def ahead_of(self, job: JobRow) -> list[JobRow]:
        """The jobs that keep it from every worker that could take it, or none if it runs or one is free.

        Equals take turns, so only a job that has not begun waits behind those.
        """
        able = self._fleet.willing(job)
        held = {number for worker, number in self._leases if any(each.name == worker for each in able)}
        if job.number in held or {each.name for each in able} - {worker for worker, _ in self._leases}:
            return []
        models = {None, *(model for each in able for model in each.models)}

        def is_ahead(other: JobRow) -> bool:
            if other.priority > job.priority:
                return True
            is_earlier = other.status == "queued" and other.priority == job.priority and other.number < job.number
            return job.status == "queued" and (other.number in held or is_earlier)

        ahead = (other for other in self._active if other.model in models and is_ahead(other))
        return sorted(ahead, key=lambda other: other.number not in held)

    @cached_property
    def _leases(self) -> Sequence[tuple[str, int]]:
        leased = select(chunks.c.worker, chunks.c.job_number).where(chunks.c.expires_at.is_not(None))
        return [(row.worker, row.job_number) for row in self._connection.execute(leased.distinct())]

    @cached_property
    def _active(self) -> Sequence[JobRow]:
        columns = jobs.c["number", "id", "name", "status", "priority", "model"]
        query = select(*columns).where(jobs.c.status.in_(ACTIVE), ~awaits_a_source())
        return self._connection.execute(query.order_by(jobs.c.priority.desc(), jobs.c.number).limit(limits.PAGE)).all()


def in_words(ahead: Sequence[JobRow]) -> str | None:
    if not ahead:
        return None
    first, more = ahead[0], f" and {len(ahead) - 1:,} more" if ahead[1:] else ""
    name = f"{quoted(first.name)}, " if first.name else ""
    return f"It waits behind job {first.id} ({name}priority {first.priority}){more}."
