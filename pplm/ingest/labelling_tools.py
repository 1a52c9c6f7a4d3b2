"""The exports of labelling tools: which rows people turned down, and which labels they gave."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from pplm.ingest.paths import listed, structured
from pplm.ingest.table import Table
from pplm.spec import limits

Row = dict[str, Any]
Answers = dict[str, list[Any]]  # the labels that a row was given, for each question

_FASTTEXT_LABEL = re.compile(r"(?<!\S)__label__(\S+)(?: ,(?= ))?\s*")
_FIRST_LINES = 20
# Columns that the tools add, which hold neither texts nor labels.
_BOOKKEEPING = re.compile(
    r"_.*|.*(_id|_at|_by|_agent|_timestamp|-suggestion.*|\.suggestion.*|\.responses\..*)"
    r"|annotator|agreement|lead_time|file_upload|status|answer"
)


def is_fasttext(lines: Sequence[str]) -> bool:
    return any(map(_FASTTEXT_LABEL.search, lines[:_FIRST_LINES]))


def fasttext_row(line: str) -> Row:
    return {"text": _FASTTEXT_LABEL.sub("", line).strip() or None, "label": _FASTTEXT_LABEL.findall(line) or None}


def unpack_export(table: Table) -> None:
    """If a tool wrote the table, leave out the rows that were turned down, and give each question a column."""
    if not table.rows or not (unpack := _tool_of(table)):
        return
    table.is_export = True
    kept, questions = {}, dict[str, None]()
    for number, row in zip(table.numbers, table.rows, strict=True):
        if (answers := unpack(row)) is not None:
            nested = row.get("data") or row.get("fields")
            fields = {name: cell for name, cell in nested.items() if cell} if isinstance(nested, dict) else {}
            kept[number] = row | fields, answers
            questions |= dict.fromkeys(answers)
    if not kept:
        raise table.error("has only rows that were rejected, skipped or discarded. Export some that were accepted.")
    table.left_out, table.numbers, table.questions = len(table.rows) - len(kept), list(kept), list(questions)
    table.columns = list(
        dict.fromkeys([*table.columns, *(name for row, _ in kept.values() for name in row), *questions])
    )
    if len(table.columns) > limits.FILE_COLUMNS or len(questions) * len(kept) > limits.VALUES:
        raise table.too_much()
    table.rows = [row | {name: answers.get(name, []) for name in questions} for row, answers in kept.values()]
    table.bookkeeping = {name for name in table.columns if _BOOKKEEPING.fullmatch(name[-100:])}


def _tool_of(table: Table) -> Callable[[Row], Answers | None] | None:
    """What gives a row's answers, or None for a row that was turned down."""
    names, first = set(table.columns), table.rows[0]
    if "answer" in names and {str(row.get("answer", "accept")) for row in table.rows} <= {"accept", "reject", "ignore"}:
        return _prodigy if names & {"label", "accept", "_input_hash", "_task_hash"} else None
    if isinstance(first.get("data"), dict) and names & {"annotations", "completions"}:
        return _label_studio
    if names >= {"annotation", "status"} and names & {"annotation_agent", "prediction"}:
        return _argilla_1
    if names >= {"fields", "responses"} or any(name.endswith((".responses", "-suggestion")) for name in names):
        return _argilla
    # Label Studio's flat exports and doccano's have plain columns, and also the rows that nobody has labelled yet.
    is_flat = names >= {"annotation_id", "annotator"} or names >= {"id", "text", "label", "Comments"}
    return (lambda _: {}) if is_flat else None


def _prodigy(row: Row) -> Answers | None:
    if row.get("answer", "accept") != "accept":
        return None
    given = row.get("accept", row.get("label"))
    return {} if given is None else {"label": listed(given)}


def _label_studio(row: Row) -> Answers | None:
    made = _objects(row.get("annotations") or row.get("completions"))
    kept = [each for each in made if not each.get("was_cancelled") and each.get("last_action") != "rejected"]
    answers: Answers = defaultdict(list)
    for annotation in [each for each in kept if each.get("ground_truth")] or kept:
        for result in _objects(annotation.get("result")):
            for value in _objects(result.get("value")):
                if (given := value.get("choices", value.get("rating"))) is not None:
                    answers[str(result.get("from_name") or "label")] += listed(given)
    return answers if kept or not made else None


def _argilla_1(row: Row) -> Answers | None:
    return None if row.get("status") == "Discarded" else {"annotation": listed(row.get("annotation"))}


def _argilla(row: Row) -> Answers | None:
    # Some exports give only the record's status, which stays "pending" until enough answers are submitted.
    usual = {"pending": "draft", "discarded": "discarded"}.get(str(row.get("status")), "submitted")
    answers, statuses = Answers(), set()
    for question, responses in _responses(row):
        answers[question] = []
        for response in responses:
            statuses.add(status := str(response.get("status") or usual))
            answers[question] += listed(response.get("value")) if status == "submitted" else []
    return None if (statuses or {usual}) == {"discarded"} else answers


def _responses(row: Row) -> Iterator[tuple[str, list[Row]]]:
    """Each question's responses, whether Argilla wrote them nested, flattened, or as in its version 1."""
    for name, cell in row.items():
        if name == "responses" and isinstance(cell, dict):
            yield from ((question, _objects(own)) for question, own in cell.items())
        elif name.endswith(".responses"):
            statuses = dict(enumerate(listed(row.get(f"{name}.status"))))
            yield name, [{"value": value, "status": statuses.get(at)} for at, value in enumerate(listed(cell))]
        elif (own := _objects(cell)) and own[0].keys() >= {"value", "status"}:
            yield name, own


def _objects(cell: Any) -> list[Row]:
    cell = structured(cell)
    return [each for each in (cell if isinstance(cell, list) else [cell]) if isinstance(each, dict)]
