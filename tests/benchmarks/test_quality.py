import json
import math
from unittest.mock import patch

import pytest

from benchmarks.quality import __main__ as command
from benchmarks.quality import measures
from benchmarks.quality.runs import Run, all_runs, make
from benchmarks.quality.tasks import SPECIALIST, Target, Task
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


def test_each_run_has_a_file_of_its_own():
    assert len({run.name for run in all_runs(False)}) == len(all_runs(False))


def test_stored_runs_are_tabled_and_plotted_and_not_made_again(tmp_path, monkeypatch, capsys):
    shared_text("data/pplm_prefixes.json")
    runs = {"adaptive": [record(loss=3)] * 3 + [record(False, 3)], "unsteered": [record(False)] * 2}
    for method, records in runs.items():
        (tmp_path / f"gpt2_topic_{method}.json").write_text(json.dumps(records))
    monkeypatch.setattr(command.runs, "make", None)
    command.main(["--only", "gpt2_topic_adaptive$", "--out", str(tmp_path), "--data", str(SHARED / "data")])
    assert "| gpt2 | adaptive | 4 | 0.750 (0.301–0.954) | 20.1 | 2.72 (2.72–2.72) |" in capsys.readouterr().out
    assert (tmp_path / "quality.png").stat().st_size


@pytest.mark.parametrize("method", ["adaptive", "fading bonus", "no gradient", "original"])
def test_each_method_writes_a_text_for_each_prompt_and_target(tiny_model, method):
    targets = [Target(["A", "The lake"], {"field": name}) for name in ("rocks", "music")]
    task = Task(targets, 1, {"max_new_tokens": 2})
    with patch.dict(SPECIALIST, rocks="moon, star", music="sea, tide"):
        records = make(Run("topic", method, tiny_model), task, False, "cpu")
    found = sorted((each["wanted"]["field"], each["prompt"]) for each in records)
    assert found == [("music", "A"), ("music", "The lake"), ("rocks", "A"), ("rocks", "The lake")]
