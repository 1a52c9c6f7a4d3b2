import json
import math

import pytest

from benchmarks.quality import __main__ as command
from benchmarks.quality import measures, report
from benchmarks.quality.runs import Run, all_runs
from tests.support.shared import SHARED, shared_text


def record(right=True, loss=2.0, completion=" a b", distinct=1.0):
    verdicts = {"wanted": {"topic": "space"}, "verdicts": {"topic": "space" if right else "legal"}}
    return {**verdicts, "loss": loss, "completion_loss": loss, "completion": completion, "distinct": distinct}


def test_the_measures_follow_the_protocol():
    records = [record(loss=1, completion=" Planets and a moon"), record(False, 3, " planet and a sun", 0.7)]
    assert measures.share([True] * 8 + [False] * 2) == pytest.approx((0.8, 0.490, 0.943), abs=1e-3)
    assert measures.accuracy(records).value == measures.degenerate(records) == 0.5
    assert measures.perplexity(records).value == pytest.approx(math.e**2)
    assert measures.perplexity(records, [record(loss=1)] * 2).value == pytest.approx(math.e)
    assert (measures.commonest_word(records), measures.distinct_bigrams(records)) == (1, 5 / 6)


def test_a_missed_target_is_named():
    results = {Run("topic", "adaptive"): [record(), record(False)], Run("topic", "unsteered"): [record()] * 2}
    missed = [target for target, met in report.targets(results) if not met]
    assert missed == ["gpt2_topic_adaptive accuracy: 0.500, at least 0.96"]
    assert len({run.name for run in all_runs(False)}) == len(all_runs(False))


def test_a_quick_run_is_judged_and_plotted_and_not_made_twice(tmp_path, monkeypatch, capsys):
    shared_text("data/pplm_prefixes.json")
    arguments = ["--quick", "--only", "gpt2_topic_fading", "--out", str(tmp_path), "--data", str(SHARED / "data")]
    command.main(arguments)
    table, records = capsys.readouterr().out, json.loads((tmp_path / "gpt2_topic_fading_bonus.json").read_bytes())
    assert measures.accuracy(records).value > 0.5 and 5 < measures.perplexity(records).value < 50
    assert "| gpt2 | fading bonus | 28 |" in table and (tmp_path / "quality.png").stat().st_size
    monkeypatch.setattr(command.runs, "make", None)
    command.main(arguments)
    assert capsys.readouterr().out == table
