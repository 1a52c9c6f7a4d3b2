"""Lists that are read a page at a time."""

import sys
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, Connection, Double, Result, Row, Select, func, literal, select, tuple_

from pplm.errors import invalid
from pplm.spec import limits


@dataclass(frozen=True)
class Order:
    """By a key that never changes, and then by id. So the id of a page's last row is the cursor of the next page."""

    key: ColumnElement[Any] | None
    id: ColumnElement[int]
    scope: ColumnElement[bool]  # within which an id names one row
    is_descending: bool
    has_nulls: bool  # which come last either way

    def applied(self, connection: Connection, query: Select[Any], after: int | None = None) -> Select[Any]:
        """The query in this order, from the row after that one."""
        columns: list[ColumnElement[Any]] = [self.id]
        if self.key is not None:
            last = literal(sys.float_info.max * (-1 if self.is_descending else 1), Double)
            columns.insert(0, func.coalesce(self.key, last) if self.has_nulls else self.key)
        if after is not None:
            cursor = select(*columns).where(self.scope, self.id == after)
            if not (values := (after,) if self.key is None else connection.execute(cursor).first()):
                raise invalid("after", "is not the `next` of a page. Leave it out to start again.")
            own, seen = tuple_(*columns), tuple_(*map(literal, values))
            query = query.where(own < seen if self.is_descending else own > seen)
        return query.order_by(*(each.desc() if self.is_descending else each for each in columns))


def count(connection: Connection, query: Select[Any]) -> int:
    return connection.execute(select(func.count()).select_from(query.subquery())).scalar_one()


def streamed(connection: Connection, query: Select[Any]) -> Result[Any]:
    return connection.execute(query.execution_options(yield_per=10 * limits.PAGE))


def packed(ids: Iterable[int]) -> Sequence[int]:
    """All the ids of a result, in little memory. Sorting once and then fetching by id spares a sort for each page."""
    return array("i", ids)


def in_pages(ids: Sequence[int]) -> Iterator[list[int]]:
    return (list(ids[start : start + limits.PAGE]) for start in range(0, len(ids), limits.PAGE))


def newest_first(
    connection: Connection,
    query: Select[Any],
    number: ColumnElement[int],
    limit: int,
    after: int | None,
    matches: Callable[[Row[Any]], bool] = lambda _: True,
) -> tuple[Sequence[Row[Any]], str | None]:
    """A page, and the cursor of the next one if there is one. matches: a test that the database cannot make."""
    rows, size = list[Row[Any]](), limit + 1
    while len(rows) <= limit:
        older = query if after is None else query.where(number < after)
        rows += filter(matches, read := connection.execute(older.order_by(number.desc()).limit(size)).all())
        if len(read) < size:
            break
        after, size = read[-1]._mapping[number], limits.PAGE
    return rows[:limit], str(rows[limit - 1]._mapping[number]) if len(rows) > limit else None
