"""The workers that are alive, what they serve, and what they are doing."""

from collections import defaultdict
from datetime import timedelta

from sqlalchemy import delete, insert, inspect, select, update

from pplm.spec.worker import Declined, LiveWorker, WorkerProfile, WorkerStep
from pplm.store.database import Database, now
from pplm.store.queue.fleet import RESTART_LEASES, Fleet, Standing
from pplm.store.tables import chunks, jobs, workers
from pplm.version import __version__


def announce(database: Database, profile: WorkerProfile, seconds: float) -> None:
    """Record that a worker is alive, which holds for so many seconds."""
    with database.write() as connection:
        time = now(connection)
        values = profile.model_dump() | {"seen_at": time, "expires_at": time + timedelta(seconds=seconds)}
        if not connection.execute(update(workers).where(workers.c.name == profile.name).values(values)).rowcount:
            connection.execute(insert(workers).values(values))
        forgotten = workers.c.expires_at < time - timedelta(seconds=RESTART_LEASES * seconds)
        stale = select(workers.c.name).where(forgotten).with_for_update(skip_locked=True)
        connection.execute(delete(workers).where(workers.c.name.in_(stale)))


def retire(database: Database, name: str) -> None:
    with database.write() as connection:
        connection.execute(delete(workers).where(workers.c.name == name))


def standing(database: Database, name: str) -> Standing | None:
    with database.read() as connection:
        return Fleet(connection).standing(name)


def others_could_run(database: Database, name: str, job_number: int, model: str | None) -> bool:
    """Whether another live worker serves the model, and has not given the job up."""
    with database.read() as connection:
        job = connection.execute(select(jobs).where(jobs.c.number == job_number)).one()
        willing = Fleet(connection).willing(job)
    return any(each.name != name and (model is None or model in each.models) for each in willing)


def list_workers(database: Database) -> list[LiveWorker]:
    with database.read() as connection:
        step = jobs.c.id.label("job"), chunks.c.phase, chunks.c.number.label("chunk"), chunks.c.claimed_at
        leased = select(chunks.c.worker, *step).join(jobs).where(chunks.c.expires_at >= now(connection))
        rows = connection.execute(leased.order_by(chunks.c.expires_at)).mappings()
        steps = {row["worker"]: WorkerStep.model_validate(dict(row)) for row in rows}
        fleet, declined = Fleet(connection), defaultdict[str, dict[str | None, Declined]](dict)
        for each in fleet.declines:
            cause = {"code": each.error["code"], "detail": each.error["detail"], "retry_at": each.retry_at}
            declined[each.worker][each.model] = Declined(job=each.id, model=each.model, **cause)
    return [
        LiveWorker.model_validate(
            {**row._mapping, "step": steps.get(row.name), "declined": declined[row.name].values()}
        )
        for row in fleet.alive
    ]


def of_other_releases(database: Database) -> str | None:
    """A sentence that names such live workers. It reads any release's schema."""
    with database.read() as connection:
        if not inspect(connection).has_table(workers.name):
            return None
        others = select(*workers.c["name", "version"]).where(workers.c.version != __version__)
        rows = connection.execute(others.where(workers.c.expires_at >= now(connection)).order_by(workers.c.name))
        named = ", ".join(f"{each.name} ({each.version})" for each in rows)
    return f"These live workers are not of release {__version__}: {named}. Upgrade and restart them." if named else None
