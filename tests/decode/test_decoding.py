"""Sampling, stopping, text and scores."""

import math
from unittest.mock import patch

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from pplm.decode.detokenizer import Detokenizer
from pplm.decode.sampling import Sampler
from pplm.steering.sequence import uniforms
from pplm.steering.softmax import likeliest
from pplm.text.words import distinct
from tests.support.models import (
    WORDS,
    bag_term,
    decode,
    head_term,
    make_sequence,
    random_head,
    stock_model,
    tiny_backbone,
)

PROBS = [0.05, 0.4, 0.3, 0.15, 0.1]
OFF = {"repetition_penalty": 1.0, "no_repeat_ngram_size": 0}


def distributions(settings, history=(-1,), offset=0.0):
    """Over five tokens, of which 0 ends the text."""
    rows = [make_sequence(tiny_backbone(), **{**OFF, **each}) for each in settings]
    sampler = Sampler(rows, len(PROBS), [0], torch.device("cpu"))
    logits = torch.tensor([PROBS] * len(rows)).log() + offset
    tokens, probs = sampler.distribution(logits, torch.tensor([history] * len(rows)), torch.tensor([0]))
    return torch.zeros_like(logits).scatter(1, tokens, probs).tolist()


def normalised(weights):
    return pytest.approx([weight / sum(weights) for weight in weights], abs=1e-5)


def test_each_row_has_its_own_top_k_top_p_and_minimum_length():
    settings = [
        {"top_k": 0},
        {"top_k": 2},
        {"top_p": 0.8},
        {"top_p": 1e-60},
        {"top_k": 3, "top_p": 0.8},
        {"min_new_tokens": 1},
    ]
    kept = [(0, 1, 2, 3, 4), (1, 2), (1, 2, 3), (1,), (1, 2), (1, 2, 3, 4)]
    assert distributions(settings) == [normalised([p * (at in each) for at, p in enumerate(PROBS)]) for each in kept]


def test_the_repetition_penalty_does_not_depend_on_the_logits_offset():
    for offset in (0.0, -100.0):
        (penalised,) = distributions([{"repetition_penalty": 2}], (-1, 1, 1), offset)
        assert penalised == normalised([0.05, 0.4**2, 0.3, 0.15, 0.1])


@given(size=st.integers(1, 4), text=st.lists(st.integers(1, 4), max_size=10), padding=st.integers(1, 4))
def test_exactly_the_tokens_that_would_repeat_an_ngram_are_banned(size, text, padding):
    probs, unbanned = distributions([{"no_repeat_ngram_size": size}, {}], [-1] * padding + text)
    seen = {tuple(text[at : at + size]) for at in range(len(text) - size + 1)}
    assert [p == 0 for p in probs] == [(*text, token)[-size:] in seen for token in range(5)]
    assert unbanned == normalised(PROBS)


@pytest.mark.parametrize("temperature", [1.0, 2.0])
def test_draws_follow_the_models_tempered_distribution(temperature):
    backbone, settings = tiny_backbone(), {"max_new_tokens": 1, "top_k": 3, "stop_at_eos": False, **OFF}
    rows = [make_sequence(backbone, stream=str(row), temperature=temperature, **settings) for row in range(3000)]
    drawn = [text.token_ids[0] for text in decode(backbone, rows)]
    top = (stock_model()(torch.tensor([rows[0].context])).logits[0, -1] / temperature).topk(3)
    shares = [drawn.count(token) / len(drawn) for token in top.indices.tolist()]
    assert shares == pytest.approx(top.values.softmax(0).tolist(), abs=0.025)


@given(size=st.integers(64, 20_000), count=st.integers(1, 64), seed=st.integers(0, 99), slope=st.sampled_from([0, 1]))
def test_the_likeliest_tokens_are_those_of_topk(size, count, seed, slope):
    logits = torch.randn(3, size, generator=torch.Generator().manual_seed(seed)) + slope * torch.arange(size)
    top, tokens = likeliest(logits, count)
    assert top.equal(logits.topk(count).values) and top.equal(logits.gather(1, tokens))
    assert all(len(set(row)) == count for row in tokens.tolist())


def test_token_zero_is_penalised_only_where_the_text_has_it():
    (penalised,) = distributions([{"repetition_penalty": 2}], (-1, 0, -1))
    assert penalised == normalised([0.05**2, *PROBS[1:]])


def test_a_finished_row_takes_part_in_no_later_token(monkeypatch):
    backbone, sizes = tiny_backbone(), []
    logits = backbone.logits
    monkeypatch.setattr(backbone, "logits", lambda hidden: sizes.append(len(hidden)) or logits(hidden))
    decode(
        backbone, [make_sequence(backbone, max_new_tokens=count, stop_at_eos=False) for count in [1, 4, 2] + [3] * 17]
    )
    assert sizes == [20, 19, 18, 1]


def test_a_random_stream_is_fixed_for_good():
    assert (uniforms("", 2) * 2**24).tolist() == [0xA42B9C, 0x7D828F]  # SHAKE128 of nothing starts 7f9c2ba4 e88f827d


def completed(text, end_after=None, **decoding):
    backbone = tiny_backbone()
    tokens = backbone.encode([text])[0][:end_after] + [0] * 5
    completion = Detokenizer(backbone, make_sequence(backbone, "stop. é", **{"max_new_tokens": 50, **decoding}))
    while not completion.finish_reason:
        completion.add(tokens.pop(0))
    return completion.text, backbone.decode(completion.tokens), completion.finish_reason


@pytest.mark.parametrize(
    ("text", "decoding", "expected"),
    [
        ("ab", {}, ("ab", "ab", "eos")),
        ("", {}, ("", "", "eos")),
        ("ab", {"stop_at_eos": False, "max_new_tokens": 3}, ("ab<|end|>", "ab<|end|>", "length")),
        ("1.2", {"stop": ["."]}, ("1", "1", "stop")),
        (".2", {"stop": ["."]}, ("", "", "stop")),
        ("12345", {"stop": ["4", "234"]}, ("1", "1", "stop")),
        (" moon star", {"stop": ["ta"]}, (" moon s", " moon star", "stop")),
        ("1.2.3", {"stop": ["."], "min_new_tokens": 2}, ("1.2", "1.2", "stop")),
        ("1.", {"stop": ["."], "max_new_tokens": 2}, ("1", "1", "stop")),
        ("日本語", {"stop": ["語"]}, ("日本", "日本", "stop")),
        ("日本語", {"max_new_tokens": 7}, ("日本", "日本\ufffd", "length")),
    ],
)
def test_a_text_ends_where_it_should(text, decoding, expected):
    assert completed(text, **decoding) == expected


@given(
    text=st.lists(st.sampled_from([" moon", " star", " ", "\n", "a", "é", "語", "."]), max_size=9).map("".join),
    stop=st.lists(st.text("mona tsré語.\n\ufffd", min_size=1, max_size=2), min_size=1, max_size=3),
    least=st.integers(0, 3),
)
def test_a_stop_string_is_found_as_if_the_text_were_decoded_at_every_token(text, stop, least):
    found = completed(text, stop=stop, min_new_tokens=least)
    with patch.object(Detokenizer, "_may_stop", lambda *_: True):
        assert found == completed(text, stop=stop, min_new_tokens=least)


def test_a_text_is_not_decoded_at_tokens_that_cannot_stop_it():
    with patch.object(Detokenizer, "_look_for_stop", autospec=True, side_effect=Detokenizer._look_for_stop) as looked:
        assert completed(" moon star sea lake\n war", stop=["\n"])[0] == " moon star sea lake"
    assert looked.call_count == 1


@given(text=st.text(st.characters(codec="utf-8", exclude_characters="\ufffd"), max_size=8), length=st.integers(0, 20))
@pytest.mark.slow
def test_no_character_is_split_wherever_a_text_ends(text, length):
    assert text.startswith(completed(text, length)[0])


def test_rows_stop_one_by_one_and_the_rest_are_unchanged():
    backbone = tiny_backbone()
    stops = ["k", "ee", "c"]

    def texts(**decoding):
        terms = [bag_term(backbone, WORDS)]
        return decode(
            backbone,
            [make_sequence(backbone, "A", terms, stream=str(row), max_new_tokens=12, **decoding) for row in range(24)],
        )

    stopped = texts(stop=stops)
    assert len({len(text.token_ids) for text in stopped}) > 3
    for short, whole in zip(stopped, texts(), strict=True):
        assert short.token_ids == whole.token_ids[: len(short.token_ids)]
        assert not any(stop in short.completion for stop in stops)
        assert (short.finish_reason == "stop") == any(stop in whole.completion for stop in stops)


def test_scores_equal_a_fresh_unsteered_pass_over_the_kept_tokens():
    backbone, definition = tiny_backbone(), random_head()
    term = head_term(backbone, definition)
    stops = [[], list("aeiou"), [chr(code) for code in range(33, 90)]]
    rows = [
        make_sequence(backbone, prompt, [term], stream=str(stop), stop=stop)
        for prompt in ("", "The sea")
        for stop in stops
    ]
    for row, text in zip(rows, decode(backbone, rows, {"it": term.model}), strict=True):
        full = stock_model()(torch.tensor([[*row.context, *text.token_ids]]), output_hidden_states=True)
        log_probs = full.logits[0, len(row.context) - 1 :].log_softmax(-1)
        losses = [-log_probs[at, token].item() for at, token in enumerate(text.token_ids)]
        expected = pytest.approx(math.exp(sum(losses) / len(losses)), rel=1e-3) if losses else None
        assert text.scores.perplexity == expected
        logits = torch.tensor(definition.weight) @ full.hidden_states[-1][0].mean(0) + torch.tensor(definition.bias)
        assert text.scores.attributes["it"] == pytest.approx(logits.softmax(0)[1].item(), abs=1e-4)


def test_distinct_is_the_mean_share_of_distinct_ngrams():
    assert distinct("a B a b") == pytest.approx((2 / 4 + 2 / 3 + 1) / 3)
    assert distinct("one") == 1
    assert distinct(" \n") is None
