import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from pplm.engine import adaptive
from pplm.engine.fusion import MAX_WEIGHT, budgeted_fusion
from tests.support.models import WORDS, bag_term, decode, head_term, make_row, pretrained, random_head, tiny_backbone


def divergence(logits, log_q):
    log_p = logits.log_softmax(-1)
    return (log_p.exp() * (log_p - log_q)).sum(-1).item()


@given(seed=st.integers(0, 1000), budget=st.floats(0.01, 3))
def test_fusion_spends_the_budget_and_no_more(seed, budget):
    log_p, log_q = torch.randn(2, 1, 200, generator=torch.Generator().manual_seed(seed)).log_softmax(-1)
    spent = divergence(budgeted_fusion(log_p, log_q, torch.tensor([budget])), log_q)
    most = divergence(log_q.lerp(log_p, MAX_WEIGHT), log_q)
    assert 0.5 * min(budget, most) < spent <= budget + 1e-5


def test_strength_zero_gives_the_unsteered_text():
    backbone = tiny_backbone()
    terms = [bag_term(backbone, WORDS), head_term(backbone, random_head())]
    rows = [
        make_row(backbone),
        make_row(backbone, terms=terms, steering={"strength": 0}),
        make_row(backbone, terms=terms),
    ]
    plain, off, on = decode(backbone, rows)
    assert off.token_ids == plain.token_ids != on.token_ids


def test_the_gradient_steers_with_no_bonus_at_all(monkeypatch):
    monkeypatch.setattr(adaptive.Adaptive, "_add_bonuses", lambda *_: None)
    backbone = tiny_backbone()
    term = bag_term(backbone, WORDS)

    def hits(terms):
        rows = [make_row(backbone, terms=terms, stream=str(row), max_new_tokens=24) for row in range(64)]
        return sum(text.scores.attributes["it"] for text in decode(backbone, rows, {"it": term.model}))

    assert hits([term]) > 1.2 * hits([])


@pytest.mark.parametrize(("words", "goal"), [(WORDS, adaptive.GOAL_WORDS), (["moon"], 1)])
def test_a_row_takes_no_gradient_step_once_it_has_met_its_goal(monkeypatch, words, goal):
    backbone, probed = tiny_backbone(), []
    probe = backbone.probe
    monkeypatch.setattr(backbone, "probe", lambda cache, tokens: probed.append(cache.length) or probe(cache, tokens))
    row = make_row(backbone, terms=[bag_term(backbone, words)], max_new_tokens=60, min_new_tokens=60)
    (text,) = decode(backbone, [row])
    last_step = probed[-1] - (len(row.context) - 1)
    tokens = set(row.terms[0].model.single_tokens.tolist())
    assert len(tokens & set(text.token_ids[:last_step])) == goal - 1
    assert len(tokens & set(text.token_ids[: last_step + 1])) == goal


@settings(max_examples=8)
@given(st.permutations(range(6)), st.integers(1, 6))
def test_a_rows_text_does_not_depend_on_its_batch(order, size):
    backbone = tiny_backbone("llama")
    sky, head = bag_term(backbone, ["moon", "star", "coral reef"]), head_term(backbone, random_head())
    rows = [
        make_row(backbone, "The lake", [sky], max_new_tokens=20),
        make_row(backbone, "", [sky, head], max_new_tokens=6),
        make_row(backbone, "A far longer prompt", [bag_term(backbone, WORDS, -1.0)], {"strength": 2}, top_p=0.8),
        make_row(backbone, "B", [head], temperature=0.5, max_new_tokens=3),
        make_row(backbone, "The lake", [sky], {"method": "original"}, max_new_tokens=10),
        make_row(backbone, "C", top_k=0, max_new_tokens=2),
    ]
    chosen = [rows[at] for at in order[:size]]
    for row, text in zip(chosen, decode(backbone, chosen, {"it": head.model}), strict=True):
        (alone,) = decode(backbone, [row], {"it": head.model})
        assert text.token_ids == alone.token_ids
        assert text.scores.attributes == pytest.approx(alone.scores.attributes, abs=1e-4)


def test_a_pretrained_model_goes_on_topic_and_finishes_phrases():
    backbone = pretrained.get("distilbert/distilgpt2")
    term = bag_term(backbone, ["coral reef", "ocean floor", "sailing ship", "tidal wave"])
    decoding = {"max_new_tokens": 30, "min_new_tokens": 30}
    rows = [
        make_row(backbone, "Last summer we", terms, stream=str(row), **decoding)
        for terms in ([], [term])
        for row in range(8)
    ]
    texts = decode(backbone, rows, {"it": term.model})
    on_topic = [text.scores.attributes["it"] > 0 for text in texts]
    assert sum(on_topic[:8]) == 0
    assert sum(on_topic[8:]) >= 5
    assert min(text.scores.distinct for text in texts) > 0.75
