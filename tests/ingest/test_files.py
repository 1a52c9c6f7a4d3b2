"""Files as people save them read like clean ones."""

import csv
import json
from datetime import datetime

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pplm.errors import InvalidInput
from pplm.ingest.columns import Columns
from pplm.ingest.examples import examples_from
from pplm.ingest.formats.by_extension import EXTENSIONS, read_table
from pplm.ingest.formats.headers import Hints
from pplm.spec import limits
from tests.support.saving import as_csv, as_jsonl, as_parquet, as_xlsx, repeated_text, zip_bomb
from tests.support.shared import SHARED, shared_text

ROWS = [
    ["The café was lovely, and cheap", "good"],
    ['He said "never again"; I agree', "bad"],
    ["Two lines,\nand it’s €5 too much", "bad"],
    ["A fine place to sit and read", "good"],
]
TABLE = [["text", "label"], *ROWS]
RECORDS = [{"text": text, "label": label} for text, label in ROWS]
TITLE = [["Reviews for March"], [], ["Exported by the shop", ""], []]
SAVED = {
    "clean.csv": as_csv(TABLE, lineterminator="\n"),
    "bom.CSV": as_csv(TABLE, "utf-8-sig"),
    "cp1252.csv": as_csv(TABLE, "cp1252", delimiter=";"),
    "utf16.csv": as_csv(TABLE, "utf-16"),
    "cr.csv": as_csv(TABLE, lineterminator="\r", quoting=csv.QUOTE_ALL),
    "pipes.csv": as_csv(TABLE, delimiter="|"),
    "stated.csv": b"sep=;\r\n" + as_csv(TABLE, delimiter=";"),
    "blank rows.csv": as_csv([[], TABLE[0], ["", ""], *ROWS[:2], [], [" "], *ROWS[2:], ["", ""]]),
    "title.csv": as_csv([*TITLE, *TABLE], delimiter=";"),
    "title with a comma.csv": b"Reviews, March\n" + as_csv(TABLE),
    "case.csv": as_csv([[" TEXT ", "Label"], *ROWS]),
    "other names.csv": as_csv([["What they wrote", "Verdict"], *ROWS]),
    "no header.csv": as_csv(ROWS),
    "swapped.csv": as_csv([row[::-1] for row in ROWS]),
    "empty columns.csv": as_csv([["", *row, "", ""] for row in TABLE]),
    "two joined.csv": as_csv([*TABLE[:3], TABLE[0], *TABLE[3:]]),
    "pandas.csv": pd.DataFrame(RECORDS).to_csv().encode(),
    "tabs.tsv": as_csv(TABLE, delimiter="\t"),
    "unicode text.txt": as_csv([*TITLE, *TABLE], "utf-16", delimiter="\t"),
    "commas.tsv": as_csv(TABLE),
    "notes first.xlsx": as_xlsx(Notes=[["Read me first"], ["The data is on the next sheet"]], Data=TABLE),
    "commas.txt": as_csv(TABLE),
    "book.xlsx": as_xlsx(Empty=[], Reviews=[[None, *row] for row in (*TITLE, *TABLE)]),
    "no header.xlsx": as_xlsx(Reviews=ROWS),
    "lines.jsonl": b"\xef\xbb\xbf" + as_jsonl(RECORDS).replace(b"\n", b"\r\n\r\n"),
    "lines.json": as_jsonl(RECORDS),
    "list.json": json.dumps(RECORDS, indent=2, ensure_ascii=False).encode("utf-16"),
    "list.jsonl": json.dumps(RECORDS, indent=2).encode(),
    "wrapped.json": json.dumps({"version": 1, "data": RECORDS}).encode(),
    "grid.json": json.dumps(TABLE).encode(),
    "pandas.json": pd.DataFrame(RECORDS).to_json().encode(),
    "table.parquet": as_parquet(RECORDS),
    "plain.parquet": as_parquet(RECORDS, use_dictionary=False),
}


def examples(filename, content, **named):
    table = read_table(filename, content, hints=Hints(names=named.values()))
    (columns := Columns(table, "columns")).choose(named, ("text", "label"))
    return examples_from(columns)


def texts(filename, content):
    table = read_table(filename, content)
    (column,) = table.columns
    return [row[column] for row in table.rows]


@pytest.mark.parametrize("filename", SAVED)
def test_a_table_reads_the_same_however_it_was_saved(filename):
    assert examples(filename, SAVED[filename]) == RECORDS


@pytest.mark.parametrize("filename", ["a.txt", "a.csv", "a.tsv"])
@pytest.mark.parametrize("header", ["", "Prompt\n", "Our openings\n\ntext\n"])
def test_one_column_of_prose_is_not_cut_at_its_commas(filename, header):
    lines = ["The lake", "For many years,", '"Stop," she said, twice', "A; B", "Next\x85line and\u2028more", "1999"]
    assert texts(filename, (header + "\n".join(lines)).encode()) == lines


def test_plain_text_keeps_its_quotes_and_its_first_line():
    lines = ["Question time, at last", '"All of it is quoted."', '"Never closed', 'and closed"']
    assert texts("a.txt", "\n".join(lines).encode()) == lines


@pytest.mark.parametrize("delimiter", ["\t", ",", ";"])
def test_stray_quotes_stay_text_and_swallow_no_line(delimiter):
    rows = [['"Never closed', "a"], ["plain", "b"], ['a 5" disk', "a"], ['"Great" film', "b"]]
    content = "\n".join(map(delimiter.join, [["text", "label"], *rows])).encode()
    assert [list(each.values()) for each in examples("a.csv", content)] == rows
    assert "line 2: has a stray quote" in read_table("a.csv", content).warnings[0]


def test_quotes_that_pair_up_across_lines_of_a_tsv_swallow_none():
    assert len(examples("a.tsv", b'"Opens here\t1\nplain\t0\ncloses here"\t1\n')) == 3


def test_the_raw_imdb_file_gives_its_thousand_rows():
    lines = shared_text("data/raw/imdb_labelled.txt").rstrip("\n").split("\n")
    found = examples("imdb_labelled.txt", (SHARED / "data/raw/imdb_labelled.txt").read_bytes())
    assert len(found) == 1000 and sum(each["label"] == "1" for each in found) == 500
    assert [each["text"] for each in found] == [line.split("\t")[0].strip(" ") for line in lines]


def test_a_label_that_is_a_column_s_usual_name_makes_no_header():
    rows = [["Hello there my friend", "comment"], ["Five stars from me", "review"], ["What a day it is", "comment"]]
    assert len(examples("a.csv", as_csv(rows))) == 3


def test_the_first_word_of_a_list_is_never_dropped_in_silence():
    assert texts("a.csv", b"target\ntank") == ["target", "tank"]
    assert "taken for the header" in read_table("a.csv", b"sentence\njudge").warnings[0]


def test_columns_and_the_header_can_be_named_and_what_is_ambiguous_says_why():
    content = as_csv(
        [["Before", "After", "Shop", "Mood"], *([text, text[::-1], "north", label] for text, label in ROWS)]
    )
    with pytest.raises(
        InvalidInput, match=r'columns.text: a.csv could have the text in any of "Before", "After". Name'
    ):
        examples("a.csv", content)
    with pytest.raises(InvalidInput, match='could have the label in any of "Shop", "Mood"'):
        examples("a.csv", content, text="before")
    with pytest.raises(InvalidInput, match=r'has no column "Mod". Did you mean "Mood"'):
        examples("a.csv", content, text="before", label="Mod")
    assert examples("a.csv", content, text="before", label="MOOD") == RECORDS

    unsure = b"opening\nThe lake\nThe city"
    assert 'set "header": true' in read_table("a.csv", unsure).warnings[0]
    for hints in (Hints(header=True), Hints(names=["Opening"])):
        assert read_table("a.csv", unsure, hints=hints).columns == ["opening"]
    assert len(read_table("a.csv", b"text\nword", hints=Hints(header=False)).rows) == 2


def test_a_workbook_s_sheets_and_typed_cells():
    content = as_xlsx(One=[["text", "n", "day"], ["A", 3.0, datetime(2026, 1, 2)]], Two=[["text"], ["B"]])
    table = read_table("a.xlsx", content)
    assert table.rows == [{"text": "A", "n": 3, "day": "2026-01-02"}] and '"Two"' in table.warnings[0]
    assert read_table("a.xlsx", content, "two").rows == [{"text": "B"}]
    with pytest.raises(InvalidInput, match=r'no sheet "Tow". Did you mean "Two"'):
        read_table("a.xlsx", content, "Tow")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("filename", "content", "words"),
    [
        ("a.csv", b"text,label\nfine,a\none, two, three,b\n", "a.csv, line 3: has 4 cells, and the table has 2"),
        ("a.csv", b'text,label\n"Said "hi", then left",a\nb,b', "double any quote within it"),
        ("a.csv", b"text,label\nfine,a\nno label,\n", 'line 3: has nothing under "label"'),
        ("a.csv", b"text,label\n", "has no rows"),
        ("a.csv", b"", "has no rows"),
        ("a.csv", as_xlsx(A=TABLE), "is not text"),
        ("a.xls", b"x", "Save it as one of"),
        ("a.xlsx", b"text", "cannot be read as a workbook"),
        ("a.xlsx", as_xlsx(A=[["text"], ["=1+1"]]), 'row 2: has the formula "=1+1" with no result'),
        ("a.parquet", b"PAR1", "cannot be read as Parquet"),
        ("a.jsonl", b'{"text": "a"}\n\n{"text": }\n', "line 3, column 10"),
        ("a.jsonl", b'{"text": "a"}\n{"text": "\\u0000"}\n', "line 2: holds NUL"),
        ("a.json", b'["a", "\\ud800"]', "item 2: holds a lone surrogate"),
        ("a.json", b'{"a": 1}', "no single list"),
        ("a.json", b"[" * 900 + b"]" * 900, "nested"),
        ("a.txt", lambda: b"a\n" * (limits.FILE_ROWS + 1), "more than 200,000 rows"),
        ("a.csv", b"a," * 300, "more than 256 columns"),
        ("a.csv", lambda: b"text,label\n" + b'a","b\n' * 50_000, "never closed"),
        ("a.xlsx", zip_bomb, "unpacks to more than 100 MiB"),
        ("a.parquet", lambda: repeated_text(False), "MiB"),
        ("a.parquet", lambda: repeated_text(True), "MiB"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_what_cannot_be_read_is_refused_with_its_place(filename, content, words):
    with pytest.raises(InvalidInput) as refusal:
        examples(filename, content() if callable(content) else content)
    assert words in str(refusal.value)


def test_a_parquet_file_that_makes_pyarrow_abort_is_refused():
    """Its column is marked as required, against the levels that its statistics count."""
    optional = b"\x25\x02\x18\x04text"
    assert SAVED["table.parquet"].count(optional) == 1
    with pytest.raises(InvalidInput, match="cannot be read as Parquet"):
        read_table("a.parquet", SAVED["table.parquet"].replace(optional, b"\x25\x00\x18\x04text"))


def test_a_field_with_no_name_is_a_column():
    assert examples("a.jsonl", b'{"text": "A", "": "b"}') == [{"text": "A", "label": "b"}]


CELLS = st.text('ab ,;"é\n', min_size=1, max_size=12).map(lambda text: f"x{text}y")


@given(
    st.lists(st.tuples(CELLS, CELLS), min_size=1, max_size=6),
    st.sampled_from(",;\t"),
    st.sampled_from(["utf-8", "utf-16"]),
)
def test_whatever_a_csv_writer_saves_is_read_back(rows, delimiter, encoding):
    found = examples("a.csv", as_csv([("text", "label"), *rows], encoding, delimiter=delimiter))
    assert [tuple(each.values()) for each in found] == rows


@given(st.sampled_from(sorted(SAVED)), st.data())
def test_a_damaged_file_is_read_or_refused_and_never_crashes(filename, data):
    content = bytearray(SAVED[filename])
    for at in data.draw(st.lists(st.integers(0, len(content) - 1), max_size=4)):
        content[at] = data.draw(st.integers(0, 255))
    for name in (filename, f"a{data.draw(st.sampled_from(sorted(EXTENSIONS)))}"):
        try:
            assert read_table(name, bytes(content)).rows
        except InvalidInput as error:
            assert str(error).startswith(name)
