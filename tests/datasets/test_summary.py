import pytest

from pplm.datasets.summary import summarise
from pplm.spec.sample import Scores
from tests.support.stack import fake_sample


def scored(index, condition, perplexity, sky, accepted=True):
    scores = Scores(perplexity=perplexity, distinct=None, attributes={"sky": sky})
    return fake_sample(index, condition=condition, accepted=accepted, scores=scores)


def test_each_condition_has_its_means_with_students_intervals():
    five = [scored(1 + at, "b", 10.0 + at, at % 2, at > 0) for at in range(5)]
    summary = summarise([*five, scored(0, "a", None, 0.5)])
    assert list(summary) == ["a", "b"]
    assert (summary["b"]["count"], summary["b"]["accepted"]) == (5, pytest.approx(0.8))
    half = 2.7764451 * (2.5 / 5) ** 0.5
    assert summary["b"]["scores"]["perplexity"]["interval"] == pytest.approx([12 - half, 12 + half], abs=1e-6)
    assert summary["b"]["scores"]["attributes.sky"]["interval"] == [0, 1]
    assert summary["a"]["scores"]["perplexity"] == {"mean": None, "interval": None, "count": 0}
    assert summary["a"]["scores"]["attributes.sky"] == {"mean": 0.5, "interval": None, "count": 1}
