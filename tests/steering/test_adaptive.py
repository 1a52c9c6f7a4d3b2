import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from pplm.catalog.builtin import builtin_head, builtin_topics
from pplm.steering.bag.away import AwayFromBag
from pplm.steering.bag.toward import GOAL_WORDS, TowardBag
from pplm.steering.guides.fusion import MAX_WEIGHT, budgeted_fusion
from pplm.steering.head.guide import HeadGuide
from pplm.steering.sequence import Term
from tests.support import generators
from tests.support.models import (
    WORDS,
    bag_term,
    decode,
    head_term,
    make_sequence,
    pretrained,
    random_head,
    tiny_backbone,
)

DISTIL = "distilbert/distilgpt2"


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
        make_sequence(backbone),
        make_sequence(backbone, terms=terms, steering={"strength": 0}),
        make_sequence(backbone, terms=terms),
    ]
    plain, off, on = decode(backbone, rows)
    assert off.token_ids == plain.token_ids != on.token_ids


def mean_score(backbone, terms, model):
    rows = [make_sequence(backbone, terms=terms, stream=str(row), max_new_tokens=24) for row in range(48)]
    return sum(text.scores.attributes["it"] for text in decode(backbone, rows, {"it": model})) / len(rows)


@pytest.mark.parametrize("kind", ["bag", "head"])
@pytest.mark.slow
def test_the_gradient_steers_both_ways_with_no_bonus_at_all(monkeypatch, kind):
    for guide in (TowardBag, AwayFromBag, HeadGuide):
        monkeypatch.setattr(guide, "bonuses", lambda *_: ())
    monkeypatch.setattr("pplm.steering.bag.away.DIVERSION_WEIGHT", 0)
    backbone = pretrained.get(DISTIL)
    bag, head = bag_term(backbone, builtin_topics()["food"].words), builtin_head("sentiment", DISTIL)
    model = bag.model if kind == "bag" else head_term(backbone, head, "negative").model

    def mean_scores(prompt, pull):
        decoding = {"max_new_tokens": 24, "min_new_tokens": 24}
        rows = [
            make_sequence(backbone, prompt, [Term(model, p)], stream=str(n), **decoding)
            for p in (0, pull)
            for n in range(12)
        ]
        scores = [text.scores.attributes["it"] for text in decode(backbone, rows, {"it": model})]
        return sum(scores[:12]) / 12, sum(scores[12:]) / 12

    plain, toward = mean_scores("At lunch we", 1)
    assert toward > plain + 0.2
    # A prompt that invites the attribute, or there would be nothing to steer away from.
    plain, away = mean_scores("To bake it, first mix the" if kind == "bag" else "The film is so", -1)
    assert away < plain - 0.05


@pytest.mark.slow
def test_a_heavier_attribute_gets_more_and_only_the_ratio_of_weights_counts():
    backbone = tiny_backbone()
    sky, war = (bag_term(backbone, words).model for words in (WORDS[:5], WORDS[5:10]))
    light, even, scaled, heavy = (
        mean_score(backbone, [Term(sky, first), Term(war, second)], sky)
        for first, second in [(1, 8), (1, 1), (4, 4), (8, 1)]
    )
    assert light < even == scaled < heavy


@pytest.mark.parametrize("words", [WORDS, ["moon"]])
def test_a_row_takes_no_gradient_step_once_it_has_met_its_goal(monkeypatch, words):
    backbone, probed = tiny_backbone(), []
    probe = backbone.probe
    monkeypatch.setattr(backbone, "probe", lambda *arguments: probed.append(1) or probe(*arguments))
    row = make_sequence(backbone, terms=[bag_term(backbone, words)], max_new_tokens=60, min_new_tokens=60)
    (text,) = decode(backbone, [row])
    tokens, goal = set(row.terms[0].model.target_tokens().tolist()), min(len(words), math.ceil(GOAL_WORDS))
    assert len(tokens & set(text.token_ids[: len(probed) - 1])) == goal - 1
    assert len(tokens & set(text.token_ids[: len(probed)])) == goal
    assert 0 < text.gradient_steps <= len(probed)


@pytest.mark.parametrize("words", [["a b"], ["宇宙", "война"], ["?"], ["x" * 100]])
@pytest.mark.parametrize("pull", [1, -1])
def test_a_bag_with_no_word_token_still_decodes(words, pull):
    backbone = tiny_backbone()
    (text,) = decode(backbone, [make_sequence(backbone, "", [bag_term(backbone, words, pull)], min_new_tokens=8)])
    assert len(text.token_ids) == 8 and text.scores.perplexity > 1


@settings(max_examples=4)
@given(st.permutations(range(6)), st.integers(1, 6))
@pytest.mark.slow
def test_a_rows_text_does_not_depend_on_its_batch(order, size):
    backbone = tiny_backbone("llama")
    sky, head = bag_term(backbone, ["moon", "star", "coral reef"]), head_term(backbone, random_head())
    rows = [
        make_sequence(backbone, "The lake", [sky], max_new_tokens=20),
        make_sequence(backbone, "", [sky, head, bag_term(backbone, ["ab", "cd"])], max_new_tokens=6),
        make_sequence(backbone, "A far longer prompt", [bag_term(backbone, WORDS, -1.0)], {"strength": 2}, top_p=0.8),
        make_sequence(backbone, "B", [head], temperature=0.5, max_new_tokens=3),
        make_sequence(backbone, "The lake", [sky], {"method": "original"}, max_new_tokens=10),
        make_sequence(backbone, "C", top_k=0, max_new_tokens=2),
    ]
    chosen = [rows[at] for at in order[:size]]
    for row, text in zip(chosen, decode(backbone, chosen, {"it": head.model}), strict=True):
        (alone,) = decode(backbone, [row], {"it": head.model})
        assert text.token_ids == alone.token_ids
        assert text.scores.attributes == pytest.approx(alone.scores.attributes, abs=1e-4)


@pytest.mark.parametrize(
    "words",
    [
        ["coral reef", "ocean floor", "sailing ship", "tidal wave"],
        ["tachycardia", "emphysema", "Alzheimer", "stethoscope"],
        ["Москва", "война", "宇宙"],
    ],
)
@pytest.mark.slow
def test_a_pretrained_model_finishes_phrases_rare_words_and_other_scripts(words):
    backbone = pretrained.get(DISTIL)
    term = bag_term(backbone, words)
    decoding = {"max_new_tokens": 30, "min_new_tokens": 30}
    rows = [
        make_sequence(backbone, "Last summer we", terms, stream=str(row), **decoding)
        for terms in ([], [term])
        for row in range(8)
    ]
    texts = decode(backbone, rows, {"it": term.model})
    on_topic = [text.scores.attributes["it"] > 0 for text in texts]
    assert sum(on_topic[:8]) == 0
    assert sum(on_topic[8:]) >= 5
    assert min(text.scores.distinct for text in texts) > 0.75


def test_a_tiny_vocabulary_steers_by_words_of_several_tokens():
    backbone = tiny_backbone()
    term = bag_term(backbone, ["moonlake", "starfish", "seaweed"])
    decoding = {"max_new_tokens": 24, "min_new_tokens": 24}
    rows = [make_sequence(backbone, "The", [term], stream=str(row), **decoding) for row in range(8)]
    assert all(any(word in text.completion for word in term.model.words) for text in decode(backbone, rows))


@pytest.mark.slow
def test_a_trained_generator_steers_by_phrases():
    phrases = ["soup tonight", "wine there"]

    def share(attributes):
        conditions = [{"name": "c", "attributes": attributes}]
        texts = generators.write(generators.backbone("vae", 60), [""], conditions=conditions, samples_per_prompt=24)
        return sum(any(phrase in text for phrase in phrases) for text in texts) / len(texts)

    assert share([]) < 0.3 and share([{"words": phrases}]) > 0.7
