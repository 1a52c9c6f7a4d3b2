"""The batched engine against `pplm.steering.reference`, on settings drawn at random."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from pplm.errors import PplmError
from pplm.steering.reference import Discriminator, ReferencePplm
from tests.support.models import (
    FAMILIES,
    WORDS,
    bag_term,
    decode,
    decode_watched,
    head_term,
    make_sequence,
    pretrained,
    random_head,
    stock_model,
    tiny_backbone,
)

HEAD = random_head()
cases = st.fixed_dictionaries(
    {
        "prompt": st.sampled_from(["", "A", "The lake", "war and the sea"]),
        "bags": st.lists(st.lists(st.sampled_from(WORDS), min_size=1, max_size=4), min_size=1, max_size=2),
        "head": st.booleans(),
        "temperature": st.sampled_from([1.0, 0.7]),
        "top_k": st.sampled_from([5, 10]),
        "length": st.integers(1, 5),
        "steering": st.fixed_dictionaries(
            {
                "method": st.just("original"),
                "stepsize": st.sampled_from([0.3, 0.1]),
                "num_iterations": st.sampled_from([2, 1, 3, 0]),
                "window_length": st.integers(0, 5),
                "decay": st.booleans(),
                "gamma": st.sampled_from([1.0, 1.5]),
                "gm_scale": st.sampled_from([0.9, 0.5, 1.0]),
                "kl_scale": st.sampled_from([0.01, 0.5, 0.0]),
                "grad_length": st.sampled_from([100, 2]),
                "horizon_length": st.integers(1, 3),
            }
        ),
    }
)


@pytest.mark.parametrize("family", ["gpt2", *(pytest.param(each, marks=pytest.mark.slow) for each in [*FAMILIES][1:])])
@settings(max_examples=12)
@given(batch=st.lists(cases, min_size=1, max_size=5))
def test_each_row_of_a_mixed_batch_equals_the_reference(family, batch):
    backbone, rows = tiny_backbone(family), []
    for case in batch:
        terms = [bag_term(backbone, words) for words in case["bags"]] + [head_term(backbone, HEAD)] * case["head"]
        decoding = {"temperature": case["temperature"], "top_k": case["top_k"], "max_new_tokens": case["length"]}
        rows.append(
            make_sequence(backbone, case["prompt"], terms, case["steering"], greedy=True, stop_at_eos=False, **decoding)
        )

    for case, row, (text, steps) in zip(batch, rows, decode_watched(backbone, rows), strict=True):
        bags = [[backbone.encode([f" {word}"])[0][0] for word in words] for words in case["bags"]]
        head = Discriminator(torch.tensor(HEAD.weight), torch.tensor(HEAD.bias), 1) if case["head"] else None
        loop = ReferencePplm(stock_model(family), row.steering, bags, head, case["temperature"], case["top_k"])
        tokens, fused = loop.decode(row.context, case["length"])
        assert text.token_ids == tokens
        for expected, actual in zip(fused, steps, strict=False):
            assert list(actual.values()) == pytest.approx(expected[list(actual)].tolist(), abs=5e-4)


ORIGINAL = {"method": "original", "stepsize": 0.5, "gamma": 1.0}


# `adaptive` with a head needs a model whose words have meanings, so test_adaptive.py has that case.
@pytest.mark.parametrize(("kind", "steering"), [("bag", ORIGINAL), ("head", ORIGINAL), ("bag", {"method": "adaptive"})])
@pytest.mark.slow
def test_toward_raises_an_attribute_score_and_away_lowers_it(kind, steering):
    backbone = tiny_backbone()

    def mean_score(pull):
        term = bag_term(backbone, WORDS, pull) if kind == "bag" else head_term(backbone, HEAD, pull=pull)
        terms, decoding = [term] if pull else [], {"top_k": 0, "max_new_tokens": 16, "stop_at_eos": False}
        rows = [make_sequence(backbone, "The lake", terms, steering, str(row), **decoding) for row in range(64)]
        return sum(text.scores.attributes["it"] for text in decode(backbone, rows, {"it": term.model})) / len(rows)

    assert mean_score(-1.0) < mean_score(0.0) < mean_score(1.0)


@pytest.mark.slow
def test_a_step_that_overflows_is_an_error_and_not_a_text():
    backbone = pretrained.get("distilbert/distilgpt2")
    steering = {"method": "original", "stepsize": 100, "gamma": 4}
    with pytest.raises(PplmError, match="Lower stepsize or gamma"):
        decode(
            backbone,
            [make_sequence(backbone, "Last summer we", [head_term(backbone, random_head(width=768))], steering)],
        )
