"""Searching a dataset's rows, and the decisions on them. The rows themselves never change."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, Row, Select, and_, delete, func, insert, select

from pplm.errors import Conflict, invalid, quoted
from pplm.spec.datasets.dataset import DatasetRow
from pplm.spec.datasets.filters import ExportFilter, RowFilter, search_key, search_terms
from pplm.spec.datasets.review import (
    DecidedRows,
    Decision,
    GivenDecision,
    Original,
    Review,
    ReviewedRow,
    RowPage,
    RowStatus,
    changed,
    etag,
)
from pplm.store.database import Database
from pplm.store.paging import Order, count, in_pages, packed, streamed
from pplm.store.results.datasets import find_dataset
from pplm.store.tables import dataset_decisions as decisions
from pplm.store.tables import dataset_rows as rows

_ITS_DECISION = (decisions.c.job_number == rows.c.job_number) & (decisions.c.number == rows.c.number)
_DECIDED = select(
    *(rows.c.number, rows.c.content, rows.c.doubt, rows.c.suggested),
    *(decisions.c.status, decisions.c.label, decisions.c.text, decisions.c.decided_by),
).outerjoin_from(rows, decisions, _ITS_DECISION)
_COUNTED_FILTERS = RowFilter.model_fields.keys() - {"status", "sort"}  # a review's counts give no total for these
_IS_CHANGED = decisions.c.label.is_not(None) | decisions.c.text.is_not(None)


class State(NamedTuple):
    """All that has been decided of a row. The label and the text are None unless they differ from the row's."""

    status: RowStatus
    label: str | None = None
    text: str | None = None


UNDECIDED, KEPT = State("undecided"), State("kept")


def find_rows(database: Database, dataset_id: str, wanted: RowFilter, limit: int, after: int | None) -> RowPage:
    with database.read() as connection:
        dataset = find_dataset(connection, dataset_id)
        matching, order = _matching(dataset.job_number, wanted, reviewed=True)
        ids = connection.scalars(order.applied(connection, matching, after).limit(limit + 1)).all()
        review = _review(connection, dataset)
        if after is None and len(ids) <= limit:
            total = len(ids)
        elif wanted.status == "changed" or wanted.model_dump(include=_COUNTED_FILTERS, exclude_none=True):
            total = count(connection, matching)
        else:
            total = getattr(review, wanted.status) if wanted.status else dataset.about["rows"]
        items = list(map(_reviewed, _fetch(connection, dataset.job_number, ids[:limit])))
        labels = _labels(connection, dataset)
    return RowPage(
        items=items, next=str(ids[limit - 1]) if ids[limit:] else None, total=total, review=review, labels=labels
    )


def first_rows(database: Database, dataset_id: str, wanted: RowFilter, limit: int) -> list[ReviewedRow]:
    return [_reviewed(each) for page in _read(database, dataset_id, wanted, True, limit) for each in page]


def count_decisions(database: Database, dataset_id: str) -> Review:
    with database.read() as connection:
        return _review(connection, find_dataset(connection, dataset_id))


def read_rows(database: Database, dataset_id: str, wanted: ExportFilter) -> Iterator[list[DatasetRow]]:
    """Every matching row with its decision applied, in pages.

    A rejected row is left out unless such rows are what is wanted, even if it is rejected while the pages are read.
    """
    for page in _read(database, dataset_id, wanted, wanted.reviewed):
        if wanted.reviewed:
            kept = (each for each in page if (each.status == "rejected") == (wanted.status == "rejected"))
            yield [changed(_original(each), each.label, each.text) for each in kept]
        else:
            yield list(map(_original, page))


def read_originals(database: Database, dataset_id: str) -> Iterator[tuple[int, DatasetRow]]:
    """Each row as it was built, with its id."""
    return ((each.number, _original(each)) for page in _read(database, dataset_id, RowFilter(), False) for each in page)


def decide(database: Database, dataset_id: str, given: Sequence[GivenDecision], caller: str) -> DecidedRows:
    """Store all of the decisions or none."""
    ids = list(dict.fromkeys(each.row for each in given))
    with database.write() as connection:
        dataset = find_dataset(connection, dataset_id, lock=True)
        found = {each.number: each for each in _fetch(connection, dataset.job_number, ids)}
        states = {at: _state(each) for at, each in found.items()}
        for at, each in enumerate(given):
            if each.row not in found:
                raise invalid(f"rows[{at}].row", f"the dataset has no row {each.row}. Give the `row` of one of them.")
            states[each.row] = _merged(states[each.row], each, _original(found[each.row]))
        # A decision that changes nothing overwrites nothing, so a request whose answer was lost can be sent again.
        states = {at: state for at, state in states.items() if state != _state(found[at])}
        unaware = {each.row: each.etag or "" for each in given if _is_unaware(each, found[each.row], caller)}
        if refused := [found[at] for at in unaware if at in states]:
            raise _conflict(*refused)
        store_states(connection, dataset.job_number, states, caller)
        decided = list(map(_reviewed, _fetch(connection, dataset.job_number, ids)))
        for row in decided:  # to agree with another's decision by chance gives no leave to undo it
            row.etag = unaware.get(row.row, row.etag)
        return DecidedRows(items=decided, review=_review(connection, dataset), labels=_labels(connection, dataset))


def list_decisions(database: Database, dataset_id: str) -> list[Decision]:
    with database.read() as connection:
        states = read_states(connection, find_dataset(connection, dataset_id).job_number)
    return [Decision(row=at, **state._asdict()) for at, state in states.items()]


def read_states(connection: Connection, job_number: int) -> dict[int, State]:
    """The decisions on a dataset, in the order of its rows."""
    query = select(decisions.c.number, decisions.c.status, decisions.c.label, decisions.c.text)
    found = connection.execute(query.where(decisions.c.job_number == job_number).order_by(decisions.c.number))
    return {number: State(status, label, text) for number, status, label, text in found}


def store_states(connection: Connection, job_number: int, states: Mapping[int, State], caller: str | None) -> None:
    earlier = decisions.c.job_number == job_number, decisions.c.number.in_(list(states))
    connection.execute(delete(decisions).where(*earlier))
    values = [
        {"number": at, **state._asdict(), "folded": state.text and search_key(state.text)}
        for at, state in states.items()
        if state != UNDECIDED
    ]
    if values:
        connection.execute(insert(decisions).values(job_number=job_number, decided_by=caller), values)


def originals(connection: Connection, job_number: int, ids: Sequence[int]) -> dict[int, DatasetRow]:
    return {each.number: _original(each) for each in _fetch(connection, job_number, ids)}


def state_of(status: RowStatus, label: str | None, text: str | None, original: DatasetRow) -> State:
    """What is as it was built counts as no change."""
    return State(status, None if label == original.label else label, None if text == original.text else text)


def _merged(state: State, decision: Decision, original: DatasetRow) -> State:
    """A decision, laid over the one that the row has."""
    if decision.status == "undecided":
        return UNDECIDED
    return state_of(decision.status or "kept", decision.label or state.label, decision.text or state.text, original)


def _is_unaware(decision: GivenDecision, found: Row[Any], caller: str) -> bool:
    """Whether the decision was made without knowing of the one that the row has."""
    if found.decided_by is None and _state(found) == KEPT:  # only a mark from the version before
        return False
    if decision.etag is not None:
        return decision.etag != _etag(found)
    # Two people may share a machine, so even its own caller undoes a rejection only by giving a status.
    is_revived = found.status == "rejected" and decision.status is None
    return found.status is not None and (found.decided_by != caller or is_revived)


def _conflict(first: Row[Any], *more: Row[Any]) -> Conflict:
    changes = [first.label and f"relabelled {quoted(first.label)}", first.text and "edited"]
    now = " and ".join(filter(None, [first.status or "undecided", *changes]))
    others = [str(each.number) for each in more]
    too = f" So it is with {len(others):,} more: {', '.join(others[:20])}." if others else ""
    return Conflict(
        f"Row {first.number} is now {now}, by a decision that you have not seen.{too} Nothing was stored. To decide "
        "all the same, read the rows again, and send each decision with its row's etag, as Client does.",
        "review_conflict",
    )


def _state(found: Row[Any]) -> State:
    return State(found.status or "undecided", found.label, found.text)


def _etag(found: Row[Any]) -> str:
    return etag(found.status and _state(found))


def _read(
    database: Database, dataset_id: str, wanted: RowFilter, reviewed: bool, limit: int | None = None
) -> Iterator[list[Row[Any]]]:
    """The matching rows in pages. Each page is a transaction, so a slow reader holds none."""
    with database.read() as connection:
        matching, order = _matching(find_dataset(connection, dataset_id).job_number, wanted, reviewed)
        ids = packed(streamed(connection, order.applied(connection, matching).limit(limit)).scalars())
    for page in in_pages(ids):
        with database.read() as connection:
            found = _fetch(connection, find_dataset(connection, dataset_id).job_number, page)
        yield found


def _matching(job_number: int, wanted: RowFilter, reviewed: bool) -> tuple[Select[Any], Order]:
    """The rows' ids, and their order. The decisions are few, so they are looked up as sets and not joined."""

    def current(column: str, test: Any) -> ColumnElement[bool]:
        built: ColumnElement[bool] = test(rows.c[column])
        if not reviewed:
            return built
        stands = rows.c.number.not_in(_decided(job_number, decisions.c[column].is_not(None)))
        return (built & stands) | rows.c.number.in_(_decided(job_number, test(decisions.c[column])))

    of_dataset = rows.c.job_number == job_number
    query = select(rows.c.number).where(of_dataset)
    for column, value in (("number", wanted.row), ("split", wanted.split), ("suggested", wanted.suggested)):
        query = query if value is None else query.where(rows.c[column] == value)
    if wanted.label:
        query = query.where(current("label", lambda label: label == wanted.label))
    if terms := search_terms(wanted.q):
        query = query.where(current("folded", lambda text: and_(*(text.contains(t, autoescape=True) for t in terms))))
    if wanted.status == "undecided":
        query = query.where(rows.c.number.not_in(_decided(job_number)))
    elif wanted.status:
        test = _IS_CHANGED if wanted.status == "changed" else decisions.c.status == wanted.status
        query = query.where(rows.c.number.in_(_decided(job_number, test)))
    name = wanted.sort.removeprefix("-")
    key = None if name == "row" else rows.c[name]
    return query, Order(key, rows.c.number, of_dataset, wanted.sort != name, name == "perplexity")


def _decided(job_number: int, *tests: ColumnElement[bool]) -> Select[Any]:
    return select(decisions.c.number).where(decisions.c.job_number == job_number, *tests)


def _fetch(connection: Connection, job_number: int, ids: Sequence[int]) -> list[Row[Any]]:
    query = _DECIDED.where(rows.c.job_number == job_number, rows.c.number.in_(ids))
    found = {each.number: each for each in connection.execute(query)}
    return [found[at] for at in ids if at in found]


def _review(connection: Connection, dataset: Row[Any]) -> Review:
    is_kept = decisions.c.status == "kept"
    counts = select(
        func.count().filter(is_kept).label("kept"),
        func.count().filter(~is_kept).label("rejected"),
        func.count(decisions.c.label).filter(is_kept).label("relabelled"),
        func.count(decisions.c.text).filter(is_kept).label("edited"),
    )
    found = connection.execute(counts.where(decisions.c.job_number == dataset.job_number)).one()
    return Review(undecided=dataset.about["rows"] - found.kept - found.rejected, **found._mapping)


def _labels(connection: Connection, dataset: Row[Any]) -> dict[str, int]:
    moved = (
        decisions.c.job_number == dataset.job_number,
        (decisions.c.status == "rejected") | decisions.c.label.is_not(None),
    )
    # Looked up for each decision, since a join may read every row.
    before = select(rows.c.label).where(_ITS_DECISION).scalar_subquery()
    counts = dict(dataset.about["labels"])
    for old, new, status in connection.execute(select(before, decisions.c.label, decisions.c.status).where(*moved)):
        counts[old] -= 1
        if status == "kept":
            counts[new] += 1
    return counts


def _original(found: Row[Any]) -> DatasetRow:
    return DatasetRow.model_validate_json(found.content)


def _reviewed(found: Row[Any]) -> ReviewedRow:
    row, is_changed = _original(found), found.label is not None or found.text is not None
    return ReviewedRow(
        **dict(changed(row, found.label, found.text)),
        row=found.number,
        status=found.status or "undecided",
        doubt=None if found.suggested is None else found.doubt,
        suggested=found.suggested,
        original=Original(text=row.text, label=row.label) if is_changed else None,
        etag=_etag(found),
    )
