"""Lists that are read a page at a time."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import ColumnElement, Connection, Row, Select


def newest_first(
    connection: Connection, query: Select[Any], number: ColumnElement[int], limit: int, after: int | None
) -> tuple[Sequence[Row[Any]], str | None]:
    """A page, and the cursor of the next one if there is one."""
    query = query if after is None else query.where(number < after)
    rows = connection.execute(query.order_by(number.desc()).limit(limit + 1)).all()
    return rows[:limit], str(rows[limit - 1]._mapping[number]) if len(rows) > limit else None
