"""Labels as spreadsheets and labelling tools write them. The texts and labels are model-written."""

import pytest

from pplm.errors import InvalidInput
from pplm.ingest.previews import PreviewOptions, preview
from pplm.ingest.references import spec_files_read
from pplm.jobs.synthesize.spec import Synthesize, SynthesizeSpec
from pplm.spec.parsing import validate
from pplm.text.formulas import guard
from tests.ingest.exports import ARGILLA, DROPPED, EXPORTS, KEPT, UUID, argilla, saved
from tests.support.saving import as_csv, as_jsonl, as_xlsx


def task(filename, content, labels=None, **reference):
    spec = {"about": "a message", "labels": labels, "file": {"id": "a", **reference}}
    with spec_files_read(spec, Synthesize.files, lambda _: (filename, content)) as files:
        examples = validate(SynthesizeSpec, spec).examples
    assert files.warnings == []
    return [(each.text, each.label) for each in examples]


@pytest.mark.parametrize("filename", EXPORTS)
def test_an_export_gives_the_rows_that_people_accepted(filename):
    assert task(filename, saved(filename)) == KEPT


@pytest.mark.parametrize("filename", ["prodigy.jsonl", "label studio.json", "argilla.jsonl", "argilla 1.jsonl"])
def test_a_row_that_was_turned_down_is_counted_and_is_no_prompt_either(filename):
    shown = preview(filename, saved(filename), PreviewOptions(read_as="prompts"))
    assert shown["left_out"] and DROPPED not in [row["text"] for row in shown["reading"].rows]
    assert shown["reading"].rows[0]["text"] == KEPT[0][0]


def test_a_key_with_dots_can_be_named_and_reached_into():
    assert task("a.jsonl", saved("argilla.jsonl"), columns={"label": "kind.responses"}) == KEPT
    rows = [{"a.b": {"c.d": [text]}, "label": label} for text, label in KEPT]
    assert task("a.jsonl", as_jsonl(rows), columns={"text": "a.b.c.d.0"}) == KEPT


@pytest.mark.parametrize(
    "cell",
    [
        *(f"advice{mark}fault" for mark in ("#", "|", "; ", ", ", "/")),
        "fault#noise",
        '["advice", "fault"]',
        "['advice', 'fault']",
        '{"choices": ["advice", "fault"]}',
    ],
)
def test_a_cell_of_several_labels_is_refused_by_its_line(cell):
    with pytest.raises(InvalidInput, match=r"a.csv, line 4: has several labels"):
        task("a.csv", as_csv([["text", "label"], *KEPT, ["It leaks, so what now", cell]]))


def test_labellers_who_disagree_and_a_label_in_two_cases_are_refused_by_their_line():
    with pytest.raises(InvalidInput, match=r"line 2: has several labels"):
        task("a.jsonl", as_jsonl([ARGILLA[0], argilla("It is loud", ("fault", "submitted"), ("advice", "submitted"))]))
    with pytest.raises(InvalidInput, match=r'line 4: has the label "Fault", and line 2 has "fault"'):
        task("a.csv", as_csv([["text", "label"], *KEPT, ["It is loud", "Fault"]]))


def test_a_label_with_a_space_and_with_an_underscore_is_refused_by_its_line():
    with pytest.raises(InvalidInput, match=r'line 3: has the label "no_fault", and line 2 has "no fault"'):
        task("a.csv", as_csv([["text", "label"], ["It is fine", "no fault"], ["It works well", "no_fault"]]))


def test_a_line_of_fasttext_with_no_label_is_refused():
    with pytest.raises(InvalidInput, match='line 3: has nothing under "label"'):
        task("a.txt", saved("fasttext.txt") + b"_label_fault It is loud")


def test_a_mark_within_a_name_joins_no_labels():
    rows = [(f"A text on {label}", label) for label in ("C", "C#", "C++", "Sci/Tech", "Toys, Games", "Toys", "A#B")]
    assert task("a.csv", as_csv([["text", "label"], *rows])) == rows


@pytest.mark.parametrize(
    ("filename", "cells", "labels", "expected"),
    [
        ("a.csv", ["0.0", "1.0"], [0, 1], ["0", "1"]),
        ("a.csv", ["0.0", "1.0"], None, ["0", "1"]),
        ("a.csv", ["0.0", "1.0"], ["0.0", "1.0"], ["0.0", "1.0"]),
        ("a.csv", ["4.0", "4.5"], None, ["4.0", "4.5"]),
        ("a.csv", ["TRUE", "FALSE"], [True, False], ["true", "false"]),
        ("a.xlsx", [True, False], ["TRUE", "FALSE"], ["TRUE", "FALSE"]),
        ("a.xlsx", [-1, 1], ["-1", "+1"], ["-1", "+1"]),
        ("a.csv", ["'-1", "'+1"], None, ["-1", "+1"]),
    ],
)
def test_numbers_and_truth_values_match_the_task_s_labels(filename, cells, labels, expected):
    rows = [["text", "label"], *([text, cell] for (text, _), cell in zip(KEPT, cells, strict=True))]
    content = as_csv(rows) if filename == "a.csv" else as_xlsx(A=rows)
    assert [label for _, label in task(filename, content, labels)] == expected


def test_text_that_an_export_guarded_reads_back_as_it_was():
    rows = [("=1+1 is two", "-1"), ("'=kept as typed", "+1"), ("'tis the season", "-1"), ("@ann said so", "+1")]
    assert task("a.csv", as_csv([["text", "label"], *(map(guard, row) for row in rows)])) == rows


@pytest.mark.parametrize("cells", [(2, 5), ("2026-01-02", "2026-03-04"), ("north", "south"), (UUID, UUID[::-1])])
def test_a_column_that_holds_no_texts_is_not_taken_for_them(cells):
    content = as_csv([["id", "label", "more"], [1, "fault", cells[0]], [2, "advice", cells[1]]])
    with pytest.raises(InvalidInput, match="no column for the text"):
        task("a.csv", content)


def test_texts_in_a_script_without_spaces_are_found():
    rows = [("这个水壶一直漏水", "fault"), ("请问怎么清洗水壶", "advice")]
    assert task("a.csv", as_csv([["id", "内容", "label"], *([at, *row] for at, row in enumerate(rows))])) == rows
