"""A benchmark that lacks its data says what is missing and where it comes from, and fails."""

from importlib import import_module

import pytest

from benchmarks import data


@pytest.mark.parametrize(
    ("command", "arguments", "missing"),
    [
        ("quality", [], ["pplm_prefixes", "toxicity_surge"]),
        ("speed", [], ["pplm_prefixes"]),
        ("generators", [], ["yelp_style_transfer", "pairs_e2e", "pairs_scitldr"]),
        ("generators", ["titles"], ["pairs_scitldr"]),
    ],
)
def test_a_benchmark_without_its_data_fails_and_names_the_sources(command, arguments, missing, tmp_path):
    with pytest.raises(SystemExit) as stop:
        import_module(f"benchmarks.{command}.__main__").main([*arguments, "--data", str(tmp_path)])
    where, *files, fix = stop.value.code.splitlines()  # A text as the code is printed, and the status is 1.
    assert str(tmp_path) in where and "--data" in fix
    assert [line.split(", made from ")[1] for line in files] == [data.SOURCES[name] for name in missing]


def test_only_the_missing_half_of_a_task_is_named(tmp_path):
    (tmp_path / "tasks").mkdir()
    (tmp_path / "tasks/news.json").write_text("{}")
    with pytest.raises(SystemExit, match=r"needs:\n  tasks/news\.jsonl, made from AG News.*\n  tasks/mine\.json\ndocs"):
        data.require(tmp_path, "tasks/news.json", "tasks/news.jsonl", "tasks/mine.json")


def test_rows_are_read_whole_or_by_split(tmp_path):
    lines = '{"text": "a\u2028b", "split": "train"}\n{"text": "c", "split": "test"}\n'
    (tmp_path / "rows.jsonl").write_text(lines, "utf-8")
    assert [row["text"] for row in data.read_rows(tmp_path, "rows.jsonl")] == ["a\u2028b", "c"]
    assert [row["text"] for row in data.read_rows(tmp_path, "rows.jsonl", "test")] == ["c"]
