"""That the speed benchmark's parts which need no server run. What they measure here means nothing."""

import re

import pytest

from benchmarks.speed import __main__ as command
from benchmarks.speed import gpu, methods, random_models
from benchmarks.speed.bench import Target
from tests.support.recording import recorded_graphs
from tests.support.shared import ROOT

TINY = {"model_type": "gpt2", "n_embd": 32, "n_layer": 2, "n_head": 2, "vocab_size": 1000}


def test_every_contender_writes_all_of_its_tokens(monkeypatch):
    monkeypatch.setitem(random_models.CONFIGURATIONS, "random-tiny", TINY)
    timings = {}
    monkeypatch.setattr(methods, "print_table", lambda measured, _: timings.update(measured))
    sizes = ["--rows", "4", "--tokens", "3", "--rounds", "1", "--device", "cpu"]
    command.main(["methods", "--model", "random-tiny", "--prompts", str(ROOT / "examples/prompts.txt"), *sizes])
    assert [each.work.tokens for each in timings.values()] == [3, 3 * methods.LOOP_ROWS] + [12] * 7


@pytest.mark.slow
def test_the_gpu_part_runs_on_recorded_graphs_and_finds_them_right(monkeypatch, capsys):
    for name in (gpu.LARGE, gpu.SMALL):
        sizes = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "head_dim": 8, "vocab_size": 2000}
        heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
        monkeypatch.setitem(random_models.CONFIGURATIONS, name, random_models.CONFIGURATIONS[name] | sizes | heads)
    for name, value in {"GOALS": {2: (5, 4), 4: (3, 2)}, "TOKENS": 4, "SYNTHESIS_ROWS": 4, "_PARITY_ROWS": 4}.items():
        monkeypatch.setattr(gpu, name, value)
    monkeypatch.setattr("pplm.models.cached.uses_graphs", lambda _: True)
    monkeypatch.setattr("pplm.models.graphs.passes.FEW_ROWS", 10**6)
    with recorded_graphs() as graphs:
        command.main(["gpu", "--rounds", "1", "--device", "cpu"])
    printed = capsys.readouterr().out
    assert graphs and "Met: Steered texts that a seed repeats" in printed and "Met: Greedy texts" in printed
    assert min(map(float, re.findall(r"^\| (?:Synthesis|Through).*? \| ([\d.]+)", printed, re.MULTILINE))) > 0


def test_a_target_is_missed_on_either_side():
    assert str(Target("Speed", 21.9, least=22)) == "MISSED: Speed, 21.90× (target ≥ 22×)"
    assert str(Target("Time", 1.26, most=1.25)) == "MISSED: Time, 1.26× (target ≤ 1.25×)"
    assert str(Target("Time", 1.25, most=1.25)).startswith("Met")


def test_the_constraints_part_checks_each_accepted_text(tiny_model, capsys):
    sizes = ["--rows", "2", "--tokens", "48", "--rounds", "1", "--device", "cpu"]
    command.main(["constraints", "--model", str(tiny_model), "--prompts", str(ROOT / "examples/prompts.txt"), *sizes])
    assert len(re.findall(r"^Met: .*, met, ", capsys.readouterr().out, re.MULTILINE)) == 6
