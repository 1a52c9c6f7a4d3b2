"""That the speed benchmark's parts which need no server run. What they measure here means nothing."""

import re

import pytest

from benchmarks.speed import __main__ as command
from benchmarks.speed import memory, mixed, random_models
from benchmarks.speed.bench import Target
from tests.support.shared import ROOT

TINY = {"model_type": "gpt2", "n_embd": 32, "n_layer": 2, "n_head": 2, "vocab_size": 1000}


@pytest.mark.parametrize(("part", "targets"), [("methods", 4), ("mixed", 2), ("memory", 1)])
def test_a_part_runs_on_a_random_model_and_its_status_follows_its_verdicts(part, targets, monkeypatch, capsys):
    monkeypatch.setitem(random_models.CONFIGURATIONS, "random-tiny", TINY)
    monkeypatch.setattr(mixed, "LONGEST", 20)
    monkeypatch.setattr(memory, "JOBS", memory.JOBS[:2])
    sizes = ["--rows", "4", "--tokens", "3", "--rounds", "1", "--device", "cpu"]
    status = command.main([part, "--model", "random-tiny", "--prompts", str(ROOT / "examples/prompts.txt"), *sizes])

    verdicts = re.findall(r"^(Met|MISSED): .*, \d+\.\d\d× ", capsys.readouterr().out, re.MULTILINE)
    assert (len(verdicts), status) == (targets, int("MISSED" in verdicts))


def test_a_target_is_missed_on_either_side():
    assert str(Target("Speed", 21.9, least=22)) == "MISSED: Speed, 21.90× (target ≥ 22×)"
    assert str(Target("Time", 1.26, most=1.25)) == "MISSED: Time, 1.26× (target ≤ 1.25×)"
    assert str(Target("Time", 1.25, most=1.25)).startswith("Met")


def test_the_constraints_part_checks_each_accepted_text(tiny_model, capsys):
    sizes = ["--rows", "2", "--tokens", "48", "--rounds", "1", "--device", "cpu"]
    command.main(["constraints", "--model", str(tiny_model), "--prompts", str(ROOT / "examples/prompts.txt"), *sizes])
    assert len(re.findall(r"^Met: .*, met, ", capsys.readouterr().out, re.MULTILINE)) == 6
