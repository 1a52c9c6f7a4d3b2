"""The state changes of a job that trains a generator. Each raises LeaseLost, and stores nothing, if the lease has gone.

Its chunks are slices of the run. Each starts from the last one's checkpoint, and adds the next.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from sqlalchemy import Connection

from pplm.store.database import Database, now
from pplm.store.queue.leases import Lease, holding, settling
from pplm.store.queue.transitions import JobRow, add_chunks, end_job, update_job
from pplm.store.results.blobs import Blob, replace_blobs
from pplm.store.results.models import add_model


@dataclass(frozen=True)
class Reached:
    step: int
    curve: Sequence[Mapping[str, float]]
    seconds_a_step: float


def note_progress(database: Database, lease: Lease, reached: Reached) -> None:
    with holding(database, lease) as (connection, job):
        _show(connection, job, reached)


def complete_slice(database: Database, lease: Lease, checkpoint: Blob, reached: Reached) -> None:
    with settling(database, lease, "done") as (connection, job):
        replace_blobs(connection, job.number, checkpoint)
        add_chunks(connection, job.number, "work" if reached.step < job.total else "finish", lease.chunk + 1, [[]])
        _show(connection, job, reached)


def complete_generator(
    database: Database,
    lease: Lease,
    name: str,
    weights: Blob,
    facts: Mapping[str, Any],
    metrics: Mapping[str, Any],
    warnings: Sequence[str],
) -> None:
    """Store the model and end the job together, so that a job makes exactly one version."""
    with settling(database, lease, "done") as (connection, job):
        replace_blobs(connection, job.number, weights)
        result = {"model": name, **add_model(connection, name, weights, facts, metrics), **metrics}
        end_job(connection, job, "succeeded", result=result, warnings=[*job.warnings, *warnings])


def _show(connection: Connection, job: JobRow, reached: Reached) -> None:
    """Store the progress. It stands still, and never goes back, while a slice that was lost is done again."""
    if reached.step >= job.done:
        update_job(connection, job, done=reached.step, curve=reached.curve)
    left = timedelta(seconds=(job.total - reached.step) * reached.seconds_a_step)
    update_job(connection, job, expected_at=now(connection) + left)
