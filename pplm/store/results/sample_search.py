"""A job's samples, filtered and sorted."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import islice
from typing import Any

from pydantic import BaseModel, Field
from sqlalchemy import ColumnElement, Connection, Double, Select, case, cast, func, null, select

from pplm.errors import invalid
from pplm.spec.datasets.filters import SampleFilter, check_among, search_key, search_terms
from pplm.spec.generation.generate import GenerateSpec
from pplm.spec.generation.uses import Pulls, condition_pulls
from pplm.spec.job import ACTIVE
from pplm.spec.sample import Sample
from pplm.store.database import Database
from pplm.store.paging import Order, count, in_pages, packed, streamed
from pplm.store.queue.transitions import JobRow, find_job
from pplm.store.results.samples import fetch, read_in_order, refuse_without_samples
from pplm.store.tables import job_inputs, samples


class SamplePage(BaseModel):
    items: list[Sample]
    next: str = Field(description="Where to go on from, even after an empty page.")
    done: bool = Field(description="No more will come, unless the job is resumed.")
    total: int = Field(description="The samples stored so far that match.")


def find_samples(database: Database, job_id: str, wanted: SampleFilter, after: int, limit: int) -> SamplePage:
    """A page of the matching samples, by default in commit order. A cursor is a sample's place in that order."""
    ranks = _checked_ranks(database, job_id, wanted)
    with database.read() as connection:
        job = find_job(connection, job_id)
        query, order = _matching(connection, job, wanted, ranks, job.done)
        ordered = order.applied(connection, query, after or None)
        ids = list(islice(_searched(connection, ordered if wanted.q else ordered.limit(limit + 1), wanted), limit + 1))
        if not _tests_any(wanted):
            total = job.done
        elif wanted.q:
            total = sum(1 for _ in _searched(connection, query, wanted))
        else:
            total = count(connection, query)
        items = fetch(connection, job.number, samples.c.sequence, page := ids[:limit])
    cursor = page[-1] if page else after
    if len(ids) <= limit and not wanted.sort:
        cursor = max(cursor, job.done)  # so that those that did not match are not read again
    return SamplePage(items=items, next=str(cursor), done=job.status not in ACTIVE and len(ids) <= limit, total=total)


def read_matching(database: Database, job_id: str, wanted: SampleFilter, stored: int) -> Iterator[list[Sample]]:
    """Those that match of the first `stored` samples committed, by default in index order. Refuses before it yields."""
    ranks = _checked_ranks(database, job_id, wanted)
    wanted = wanted.model_copy(update={"sort": wanted.sort or "index"})

    def pages() -> Iterator[list[Sample]]:
        with database.read() as connection:
            query, order = _matching(connection, find_job(connection, job_id), wanted, ranks, stored)
            ids = packed(_searched(connection, order.applied(connection, query), wanted))
        for page in in_pages(ids):
            with database.read() as connection:
                found = fetch(connection, find_job(connection, job_id).number, samples.c.sequence, page)
            yield found

    return pages() if _tests_any(wanted) or wanted.sort != "index" else read_in_order(database, job_id, stored)


def _tests_any(wanted: SampleFilter) -> bool:
    return any(getattr(wanted, name) is not None for name in SampleFilter.model_fields.keys() - {"sort", "attribute"})


def _checked_ranks(database: Database, job_id: str, wanted: SampleFilter) -> Mapping[str, Pulls]:
    """The attributes that each condition's samples are scored by, if the filter needs them."""
    with database.read() as connection:
        job = find_job(connection, job_id)
    refuse_without_samples(job.kind)
    keys = job.resolved.get("attributes") or {}
    check_among("attribute", wanted.attribute, keys, "attribute of this job")
    by_score = [name for name in ("min_score", "max_score") if getattr(wanted, name) is not None]
    by_score += ["sort"] * (wanted.sort in ("score", "-score"))
    if by_score and not keys:
        raise invalid(by_score[0], "needs a score, and this job has no attribute. Remove it.")
    if not (by_score or wanted.condition):
        return {}
    ranks = _ranks(database, job.id, job.number)
    check_among("condition", wanted.condition, ranks, "condition of this job")
    return ranks


@lru_cache(64)
def _ranks(database: Database, job_id: str, job_number: int) -> Mapping[str, Pulls]:
    """A spec never changes, and a large one takes long to read."""
    with database.read() as connection:
        text = connection.scalar(select(job_inputs.c.spec).where(job_inputs.c.job_number == job_number))
    stored = json.loads(text or "{}")
    if "conditions" not in stored:
        return {label: {} for label in stored.get("labels", ())}
    spec = GenerateSpec.model_validate(stored | {"prompts": stored["prompts"][:1]})
    return {each.name: own for each, own in zip(spec.conditions, condition_pulls(spec)[1], strict=True)}


def _matching(
    connection: Connection, job: JobRow, wanted: SampleFilter, ranks: Mapping[str, Pulls], stored: int
) -> tuple[Select[Any], Order]:
    """The places of the samples that pass all but the search, and their order."""
    of_job = samples.c.job_number == job.number
    query = select(samples.c.sequence).where(of_job, samples.c.sequence <= stored)
    score = _score(connection, wanted.attribute) if wanted.attribute else _own_score(connection, ranks)
    for field in ("index", "prompt_id", "condition", "accepted"):
        query = query if (value := getattr(wanted, field)) is None else query.where(samples.c[field] == value)
    for limited, most in ((score, wanted.max_score), (samples.c.perplexity, wanted.max_perplexity)):
        query = query if most is None else query.where(limited <= most)
    query = query if wanted.min_score is None else query.where(score >= wanted.min_score)
    name = (wanted.sort or "").removeprefix("-")
    key = score if name == "score" else samples.c[name] if name else None
    return query, Order(key, samples.c.sequence, of_job, name != (wanted.sort or ""), name != "index")


def _searched(connection: Connection, query: Select[Any], wanted: SampleFilter) -> Iterator[int]:
    """The query's results that hold the search's words. Neither database folds case as Unicode does."""
    terms = search_terms(wanted.q)
    query = query.add_columns(samples.c.prompt, samples.c.completion) if terms else query
    with streamed(connection, query) as found:
        for row in found:
            if not terms or all(map(search_key(row.prompt + row.completion).__contains__, terms)):
                yield row.sequence


def _own_score(connection: Connection, ranks: Mapping[str, Pulls]) -> ColumnElement[Any]:
    alike: dict[Sequence[tuple[str, bool]], list[str]] = defaultdict(list)
    for condition, pulls in ranks.items():
        if pulls:
            alike[tuple((key, pull > 0) for key, pull in pulls.items())].append(condition)
    least = func.min if connection.dialect.name == "sqlite" else func.least
    cases = []
    for pulls_, conditions in alike.items():
        own = [_score(connection, key) if is_toward else 1.0 - _score(connection, key) for key, is_toward in pulls_]
        cases.append((samples.c.condition.in_(conditions), least(*own, type_=Double) if own[1:] else own[0]))
    return case(*cases) if cases else cast(null(), Double)


def _score(connection: Connection, key: str) -> ColumnElement[Any]:
    if connection.dialect.name != "sqlite":
        return cast(samples.c.attribute_scores[key].as_string(), Double)
    # SQLite's JSON paths cannot spell a key with a quotation mark or an escape.
    each = func.json_each(samples.c.attribute_scores).table_valued("key", "value")
    return select(cast(each.c.value, Double)).where(each.c.key == key).scalar_subquery()
