"""A job's row as users see it."""

from collections.abc import Sequence
from datetime import datetime

from sqlalchemy import Connection

from pplm.jobs.registry import kind_of
from pplm.spec.job import ACTIVE, Job, Progress
from pplm.spec.resolved import Resolved
from pplm.store.database import FULL_DISK, Database, now
from pplm.store.queue import webhooks
from pplm.store.queue.fleet import Fleet
from pplm.store.queue.line import MOST_NAMED, Line, in_words
from pplm.store.queue.sources import source_jobs
from pplm.store.queue.transitions import JobRow


def job_views(database: Database, connection: Connection, rows: Sequence[JobRow]) -> list[Job]:
    time, fleet = now(connection), Fleet(connection)
    # On a full disk no worker can say that it is alive.
    no_room = FULL_DISK if database.is_full() else None

    line = Line(connection, fleet)

    def view(job: JobRow) -> Job:
        is_active, kind = job.status in ACTIVE, kind_of(job.kind)
        # Nearly all of a build's time goes to the jobs that it waits for, so their progress is its own.
        sources = source_jobs(connection, job.number) if is_active and kind.reads_jobs else []
        awaited = [each for each in sources if each.status in ACTIVE]
        blocked = no_room or next(filter(None, map(fleet.why_waiting, awaited or [job])), None) if is_active else None
        ahead = line.ahead_of(job) if is_active and not (blocked or awaited) else []
        derived = {
            "progress": Progress(
                done=sum(each.done for each in sources or [job]),
                total=sum(each.total for each in sources or [job]),
                unit=kind.unit,
                eta_seconds=None if blocked else _seconds_left(awaited or [job], time),
            ),
            "waiting": f"It waits for job {awaited[0].id}. {blocked or ''}".strip()
            if awaited
            else blocked or in_words(ahead),
            "behind": [each.id for each in ahead[:MOST_NAMED]],
            "webhook_call": webhooks.latest_call(connection, job) if job.webhook else None,
            "resolved": job.resolved | _speed(job, fleet),
        }
        return Job.model_validate({**job._mapping, **derived})

    return list(map(view, rows))


def _seconds_left(jobs: Sequence[JobRow], time: datetime) -> float | None:
    last = max((job.expected_at for job in jobs if job.expected_at), default=None)
    return round(max((last - time).total_seconds(), 0), 1) if last else None


def _speed(job: JobRow, fleet: Fleet) -> Resolved:
    if not ((kind := kind_of(job.kind)).decodes and job.work_seconds):
        return {}
    speed: Resolved = {"tokens_per_second": round(job.tokens / job.work_seconds, 1)}
    if job.done and (whole := job.resolved.get("preview_of")):
        evenly = {"alone": 0, "shared": whole * job.work_seconds / job.done, "workers": whole // kind.fewest_to_time}
        own = (job.result or {}).get("projection", evenly)
        speed["projected_workers"] = count = max(1, min(len(fleet.able(job)), own["workers"]))
        speed["projected_seconds"] = round(own["alone"] + own["shared"] / count, 1)
    return speed
