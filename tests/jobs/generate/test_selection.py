import json

import pytest

import pplm
from pplm.jobs.generate.selection import choose
from pplm.spec.generation.conditions import Condition
from pplm.spec.sample import Scores
from tests.support.models import WORDS
from tests.support.shared import ROOT

SKY = {"name": "sky", "words": WORDS}


def chosen(candidates, pulls=None, **condition):
    scores = [
        Scores(perplexity=perplexity, distinct=distinct, attributes=dict(zip("ab", own, strict=False)))
        for perplexity, distinct, *own in candidates
    ]
    return choose(scores, Condition(name="c", **condition), pulls or {"a": 1})


def test_the_best_score_wins_among_fluent_and_varied_candidates():
    candidates = [(10, 0.9, 0.5), (11, 0.9, 0.7), (40, 0.9, 0.9), (2, 0.5, 1.0), (None, None, 0.95)]
    assert chosen(candidates[:4]) == 1
    assert chosen(candidates) == 1
    assert chosen(candidates, steering={"method": "original"}) == 3
    assert chosen(candidates, selection={"min_attribute_score": 0.8}) == 2
    assert chosen(candidates, {"a": -1}) == 0


def test_a_candidate_with_some_of_each_attribute_beats_one_with_none_of_one():
    assert chosen([(10, 1, 1.0, 0.05), (10, 1, 0.5, 0.5)], {"a": 1, "b": 1}) == 1


@pytest.fixture
def generate(tiny_model):
    usual = {"model": tiny_model, "prompts": ["A"], "samples_per_prompt": 8, "seed": 3, "shared_seeds": True}
    return lambda **spec: pplm.generate(usual | {"decoding": {"max_new_tokens": 20}} | spec, device="cpu")


def total(samples, condition):
    return sum(sample.scores.attributes["sky"] for sample in samples if sample.condition == condition)


def test_rank_by_reranks_unsteered_text_and_may_name_an_inline_bag(generate):
    conditions = [
        {"name": "plain", "selection": {"best_of": 1}},
        {"name": "most", "selection": {"rank_by": ["sky"]}},
        {"name": "least", "selection": {"rank_by": [{"name": "sky", "direction": "away"}]}},
        {"name": "away", "attributes": [SKY | {"direction": "away"}], "selection": {"rank_by": ["sky"]}},
    ]
    samples = generate(conditions=conditions, selection={"best_of": 6}, steering={"strength": 0}, samples_per_prompt=24)
    assert total(samples, "most") > total(samples, "plain") > total(samples, "least") == total(samples, "away")


def test_the_threshold_applies_to_the_attributes_that_rank_and_a_shortfall_is_a_warning(generate):
    selection = {"rank_by": [{"words": ["zebra"]}], "min_attribute_score": 0.1, "max_attempts": 2}
    with pytest.warns(UserWarning, match=r'8 of 8 samples of "c" .* Missed: min_attribute_score by 8\.'):
        samples = generate(conditions=[{"name": "c", "attributes": [SKY], "selection": selection}])
    assert total(samples, "c") > 4 and set(samples[0].scores.attributes) == {"sky", "c.rank_by[0]"}


@pytest.mark.filterwarnings("ignore:.*miss its thresholds")
def test_in_the_ablation_example_reranking_never_does_worse_than_its_pair():
    spec = json.loads((ROOT / "examples/ablation.json").read_text())["spec"]
    for condition in spec["conditions"][1::2]:
        condition["selection"]["best_of"] = 3
    small = {"model": "distilgpt2", "prompts": ["Nobody expected"], "decoding": {"max_new_tokens": 12}}
    samples = pplm.generate(spec | small, device="cpu")
    plain, reranked, steered, both = (
        [(sample.accepted, sample.scores.attributes["military"]) for sample in samples[at : at + 2]]
        for at in (0, 2, 4, 6)
    )
    assert all(best >= one for best, one in zip(reranked + both, plain + steered, strict=True))
