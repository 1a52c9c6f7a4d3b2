"""`pplm synthesize`, and how a task file is read."""

import json

import pytest

from pplm.cli.jobs.files import read_job
from tests.support.fake_writer import TASK, TEST, use_fake_writer
from tests.support.made_up import client_of


@pytest.fixture(autouse=True)
def _fake_writer(monkeypatch):
    use_fake_writer(monkeypatch)


def test_one_command_shows_rows_early_then_the_worth_and_writes_the_folder(pplm, tmp_path, tiny_model):
    (tmp_path / "task.json").write_text(json.dumps(TASK | {"test": TEST[:1]}))
    (tmp_path / "real.jsonl").write_text("\n".join(map(json.dumps, TEST)))
    printed = pplm(
        "synthesize", "task.json", "-o", "out", "-m", tiny_model, "--per-label", 5, "--test", "real.jsonl", whole=True
    )
    marks = [
        "  sky: skyward",
        "12/15 writing",
        "15 rows from 24 samples",
        "0.750 on 10 real",
        '"land" for "sea" (50%)',
    ]
    assert not [mark for mark in marks if mark not in printed], printed
    assert [printed.index(mark) for mark in marks] == sorted(printed.index(mark) for mark in marks)
    assert json.loads((tmp_path / "out/dataset.json").read_text())["name"] == "out"


def test_a_task_can_be_previewed_and_its_job_exported_before_and_after_it_ends(pplm, stack, tmp_path, tiny_model):
    (tmp_path / "task.json").write_text(json.dumps(TASK | {"model": tiny_model}))
    printed = pplm("preview", "task.json", "-n", 3)
    assert printed.count("ward ") == 3 and "whole job, 18 rows" in printed

    client = client_of(stack)
    next(client.samples(job := client.synthesize(**TASK, model=tiny_model)))
    pplm("export", job.id, "-o", "so_far.jsonl", "--partial")
    client.wait(job)
    pplm("export", job.id, "-o", "all.jsonl")
    so_far, rows = ((tmp_path / name).read_text().splitlines() for name in ("so_far.jsonl", "all.jsonl"))
    assert (len(so_far), len(rows), "label" in json.loads(rows[0])) == (4, 18, True)


def test_a_task_s_names_and_texts_are_read_as_typed(tmp_path):
    (tmp_path / "task.yaml").write_text(
        "about: 1984\nlabels: {01: one, 1.10: two, yes: 3, True: four, null: five, test: }\nseed: 7\ntest:\n"
        "per_label: {01: 5, test: 6}\nexamples: [{text: 2.50, label: null}]\nvary: {n: [1.0, ~]}\n"
        "constraints: {include: [007], max_words: 9}\nsplits: {train: 0.5, test: 0.5}\n"
    )
    assert read_job(tmp_path / "task.yaml")["spec"] == {
        "about": "1984",
        "labels": {"01": "one", "1.10": "two", "yes": "3", "True": "four", "null": "five", "test": None},
        "seed": 7,
        "test": None,
        "per_label": {"01": 5, "test": 6},
        "examples": [{"text": "2.50", "label": "null"}],
        "vary": {"n": ["1.0", "~"]},
        "constraints": {"include": ["007"], "max_words": 9},
        "splits": {"train": 0.5, "test": 0.5},
    }
