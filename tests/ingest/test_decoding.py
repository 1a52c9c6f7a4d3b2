"""Bytes as text, in tables and in task files."""

import pytest

from pplm.cli.jobs.files import read_job
from pplm.errors import InvalidInput, PplmError
from pplm.ingest.formats.by_extension import read_table
from pplm.jobs.registry import parse_job

ENGLISH = ["The fare was £3 each way", "It’s a short walk to the café", "We were told “no refunds” – twice"]
FRENCH = ["Voilà déjà une heure que j’attends", "Où sont passées mes clés", "Le dîner à côté était très bon"]
TASK = "about: un avis sur un café près de la gare\nlabels:\n  déçu: le client est déçu\n  ravi: il a adoré\n"


@pytest.mark.parametrize("times", [1, 40])
@pytest.mark.parametrize("lines", [ENGLISH, FRENCH], ids=["english", "french"])
def test_excel_s_western_files_are_read_right(lines, times):
    content = "\r\n".join(["id;prompt", *(f"{at};{line}" for at, line in enumerate(lines * times))]).encode("cp1252")
    table = read_table("a.csv", content)
    assert ([row["prompt"] for row in table.rows], table.warnings) == (lines * times, [])


def test_an_accent_at_the_end_of_a_long_file_is_seen():
    content = ("text\n" + "The bus came late again this morning\n" * 8000 + "It cost £3").encode("cp1252")
    assert read_table("a.csv", content).rows[-1] == {"text": "It cost £3"}


def test_a_damaged_line_of_utf_8_is_named():
    content = "text\nÇa a été très agréable\nUne journée gâchée à côté\n".encode() + b"Un th\xe9 glac\xe9\n"
    with pytest.raises(InvalidInput, match=r'a.csv, line 4: is not text in UTF-8.* or set "encoding"'):
        read_table("a.csv", content)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_task_is_read_in_the_encoding_that_notepad_saved(tmp_path, encoding):
    (path := tmp_path / "task.yaml").write_text(TASK, encoding)
    assert read_job(path)["spec"]["labels"] == {"déçu": "le client est déçu", "ravi": "il a adoré"}


def test_a_task_that_was_pasted_as_a_code_block_is_read(tmp_path):
    (path := tmp_path / "task.yaml").write_text(f"```yaml\n{TASK}```\n", "utf-8")
    assert list(read_job(path)["spec"]["labels"]) == ["déçu", "ravi"]


def test_a_task_s_numbers_may_be_in_quotes(tmp_path):
    numbers = 'per_label: "8"\nsplits: {train: "0.75", test: ".25"}\nconstraints: {max_words: "30"}'
    (path := tmp_path / "task.yaml").write_text(TASK + numbers, "utf-8")
    spec = parse_job(read_job(path)).spec
    assert (spec.per_label, spec.splits, spec.constraints.max_words) == (8, {"train": 0.75, "test": 0.25}, 30)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.yaml", TASK.replace("about: ", "about:\xa0")),
        ("a.yaml", TASK.replace("about: ", "about\xa0: ")),
        ("a.yaml", TASK.replace("labels:", "labels:\xa0")),
        ("a.yaml", TASK.replace("déçu: ", "déçu:\xa0").replace("ravi: ", "ravi:\xa0")),
        ("a.yaml", TASK.replace("  ", "\xa0\xa0")),
        ("a.yaml", "about: a note\nlabels:\n  -\xa0one\n  -\xa0two"),
        ("a.json", '{"about":\xa0"a note"}'),
    ],
    ids=range(7),
)
def test_a_no_break_space_that_breaks_a_task_is_named(tmp_path, name, text):
    (path := tmp_path / name).write_text(text, "utf-8")
    with pytest.raises(PplmError, match=r"a no-break space \(U\+00A0\)"):
        parse_job(read_job(path))


def test_a_no_break_space_within_a_text_is_kept(tmp_path):
    (path := tmp_path / "a.yaml").write_text(TASK.replace("un avis", "un avis\xa0:\xa0bref"), "utf-8")
    assert read_job(path)["spec"]["about"].startswith("un avis\xa0:\xa0bref")
