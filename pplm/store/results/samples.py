"""Reading a job's samples, and their form as rows."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from sqlalchemy import Column, Connection, RowMapping, select

from pplm.errors import Conflict
from pplm.jobs.registry import kind_of
from pplm.spec import limits
from pplm.spec.sample import Sample, Scores
from pplm.store.database import Database
from pplm.store.paging import in_pages
from pplm.store.queue.transitions import find_job
from pplm.store.tables import samples


def sample_row(sample: Sample) -> dict[str, Any]:
    row = sample.model_dump()
    scores = row.pop("scores")
    return {"attribute_scores": scores.pop("attributes"), **row, **scores}


def _sample(row: RowMapping) -> Sample:
    scores = Scores(perplexity=row["perplexity"], distinct=row["distinct"], attributes=row["attribute_scores"])
    return Sample.model_validate({**row, "scores": scores})


def refuse_without_samples(kind: str) -> None:
    if not kind_of(kind).stores_samples:
        raise Conflict(f"A {kind} job makes no samples. Read the job's result instead.", "no_samples")


def fetch(connection: Connection, job_number: int, by: Column[int], ids: Sequence[int]) -> list[Sample]:
    """Those of the samples that are stored, in the order of `ids`. by: their index, or their place in commit order."""
    query = select(samples).where(samples.c.job_number == job_number, by.in_(ids))
    found = {row[by]: row for row in connection.execute(query).mappings()}
    return [_sample(found[at]) for at in ids if at in found]


def read_by_index(database: Database, job_id: str, indexes: Sequence[int]) -> list[Sample]:
    with database.read() as connection:
        return fetch(connection, find_job(connection, job_id).number, samples.c["index"], indexes)


def read_at(database: Database, places: Iterable[tuple[str, int]]) -> dict[tuple[str, int], Sample]:
    """Samples of any jobs, by job and index."""
    indexes = defaultdict(list)
    for job_id, index in places:
        indexes[job_id].append(index)
    pages = ((job_id, page) for job_id, own in indexes.items() for page in in_pages(own))
    return {(job_id, each.index): each for job_id, page in pages for each in read_by_index(database, job_id, page)}


def read_in_order(database: Database, job_id: str, count: int = limits.SAMPLES) -> Iterator[list[Sample]]:
    """The first `count` samples committed, in index order. A page is a transaction, so a slow reader holds none."""
    index = -1
    while count:
        with database.read() as connection:
            job = find_job(connection, job_id)
            query = select(samples).where(samples.c.job_number == job.number, samples.c.index > index)
            rows = connection.execute(query.order_by(samples.c.index).limit(limits.PAGE)).mappings().all()
        if not rows:
            return
        index = rows[-1]["index"]
        yield [_sample(row) for row in rows if row["sequence"] <= count]
