"""A dataset's versions: numbering them, and seeing that no decision is lost between one and the next."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from sqlalchemy import Connection, Row, delete, select

from pplm.errors import Conflict
from pplm.jobs.registry import KINDS
from pplm.spec import limits
from pplm.spec.datasets.review import Decision, etag
from pplm.spec.job import ACTIVE
from pplm.store.database import Database
from pplm.store.paging import in_pages
from pplm.store.queue.leases import Lease, holding, settling
from pplm.store.queue.sources import add_sources, source_jobs
from pplm.store.results.blobs import Blob, replace_blobs
from pplm.store.results.datasets import find_dataset, insert_dataset
from pplm.store.results.review import UNDECIDED, State, originals, read_states, state_of, store_states
from pplm.store.results.versions import lock_numbering
from pplm.store.tables import dataset_decisions, dataset_rows, datasets, job_inputs, job_sources, jobs

_PARENT = datasets.c.about["parent"].as_string()
_ROWS_A_DELETE = 20_000
_MAKERS = [name for name, kind in KINDS.items() if kind.output == "dataset"]


def write_review(database: Database, lease: Lease, decisions: Sequence[Decision]) -> None:
    """Store the decisions that the version being written starts with. Those of an earlier attempt go."""
    with holding(database, lease) as (connection, job):
        connection.execute(delete(dataset_decisions).where(dataset_decisions.c.job_number == job.number))
    for start in range(0, len(decisions), limits.PAGE):
        with holding(database, lease) as (connection, job):
            store_states(connection, job.number, _states(decisions[start : start + limits.PAGE]), None)


def complete_version(
    database: Database,
    lease: Lease,
    parent_id: str,
    about: Mapping[str, Any],
    applied: Sequence[Decision],
    renamed: Mapping[str, str],
    embeddings: Blob | None,
) -> None:
    """Make the version whose rows have been written, and end its job.

    applied: the parent's decisions that it was made with. renamed: its names for the parent's labels.
    """
    held = _states(applied)
    labels = {label: label for label in about["labels"]} | dict(renamed)
    with settling(database, lease, "done") as (connection, job):
        parent = find_dataset(connection, parent_id, lock=True)
        held = _take_along(connection, parent, job.number, held, labels) if job.resolved.get("follows_review") else {}
        first, version = _next_version(connection, parent)
        lineage = {"parent": parent.id, "first": first, "version": version, "parent_review": _digest(held)}
        known = {job.id, *(each.id for each in source_jobs(connection, job.number))}
        if unknown := [each for each in about["sources"] if each not in known]:
            add_sources(connection, job.number, unknown, 0)
        replace_blobs(connection, job.number, embeddings)
        metadata = parent.about.get("metadata", parent.metadata) | job.metadata
        insert_dataset(connection, job, {**about, **lineage, "metadata": metadata})


def delete_dataset(database: Database, dataset_id: str, force: bool) -> None:
    """Delete a dataset with its review. Its other versions and its jobs stay, and the jobs can then be deleted."""
    with database.write() as connection:
        number = (dataset := find_dataset(connection, dataset_id, lock=True)).job_number
        active = select(jobs.c.id, jobs.c.resolved).where(jobs.c.status.in_(ACTIVE), jobs.c.kind.in_(_MAKERS))
        for job in connection.execute(active).all():
            if dataset_id in (job.resolved.get("dataset"), job.resolved.get("extends")):
                raise Conflict(f"Job {job.id} is making a version of it. Cancel that first.", "dataset_needed")
        if not force and _has_unsaved_decisions(connection, dataset):
            raise Conflict(
                "It has decisions that no later version has. Save a new version from it, or force the deletion.",
                "unsaved_decisions",
            )
        for table in (datasets, job_sources):
            connection.execute(delete(table).where(table.c.job_number == number))
    # A little at a time, so that SQLite's one writer is never held for long. Any that are left go with the job.
    for table in (dataset_decisions, dataset_rows):
        of_job, count = table.c.job_number == number, _ROWS_A_DELETE
        some = select(table.c.number).where(of_job).order_by(table.c.number).limit(count)
        while count == _ROWS_A_DELETE:
            with database.write() as connection:
                count = connection.execute(delete(table).where(of_job, table.c.number.in_(some))).rowcount


def _take_along(
    connection: Connection, parent: Row[Any], job_number: int, held: dict[int, State], labels: Mapping[str, str]
) -> dict[int, State]:
    """Copy to a new version what was decided while it was made. Returns the parent's decisions that it then has.

    A row that it left out as rejected cannot come back. labels: what each of the parent's stands for in it.
    """
    now, held = read_states(connection, parent.job_number), dict(held)
    for page in in_pages(sorted(at for at in now.keys() | held.keys() if now.get(at) != held.get(at))):
        before, states = originals(connection, parent.job_number, page), {}
        for at, row in originals(connection, job_number, page).items():
            held[at] = status, label, text = now.get(at, UNDECIDED)
            state = state_of(status, labels.get(label or before[at].label), text or before[at].text, row)
            states[at] = state._replace(status="kept") if status == "undecided" and state != UNDECIDED else state
        for at in page:
            if at not in states and now.get(at, UNDECIDED).status == "rejected":
                held[at] = now[at]
        store_states(connection, job_number, states, None)
    return held


def _next_version(connection: Connection, parent: Row[Any]) -> tuple[str, int]:
    """The id of the dataset's first version, and a number above those of all its versions."""
    lock_numbering(connection, "/datasets")
    own = (
        datasets.c.about["first"].as_string().label("first"),
        datasets.c.about["version"].as_integer().label("version"),
    )
    query = select(datasets.c.id, _PARENT.label("parent"), *own).where(_PARENT.is_not(None))
    later = {each.id: each for each in connection.execute(query)}

    def first_of(dataset_id: str) -> str:
        while dataset_id in later:
            dataset_id = later[dataset_id].first or later[dataset_id].parent
        return dataset_id

    first = first_of(parent.id)
    return first, max((each.version for each in later.values() if first_of(each.id) == first), default=1) + 1


def _has_unsaved_decisions(connection: Connection, dataset: Row[Any]) -> bool:
    """Whether versions were made from it, and none of them has its review as that now stands."""
    children = connection.execute(select(datasets).where(dataset.id == _PARENT)).all()
    review = _digest(read_states(connection, dataset.job_number)) if children else ""
    for child in children:
        if child.about.get("parent_review", "") == review:
            return False
        spec = connection.execute(select(job_inputs.c.spec).where(job_inputs.c.job_number == child.job_number))
        applied = json.loads(spec.scalar_one()).get("decisions")
        if applied is not None and _digest(_states(map(Decision.model_validate, applied))) == review:
            return False
    return bool(children)


def _states(decisions: Iterable[Decision]) -> dict[int, State]:
    return {each.row: State(each.status or "kept", each.label, each.text) for each in decisions}


def _digest(states: Mapping[int, State]) -> str:
    return etag(sorted(each for each in states.items() if each[1] != UNDECIDED))
