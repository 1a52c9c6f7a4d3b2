"""A caller's own logits processors, and sequences that join a running batch."""

from dataclasses import replace

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from pplm.decode.decoder import Decoder
from pplm.decode.records import Record, scored_outputs
from pplm.models import cached
from pplm.steering.base import LogitsProcessor
from pplm.steering.guidance import SecondContext
from tests.support import generators
from tests.support.models import WORDS, bag_term, decode, every_kind_of_sequence, make_sequence, tiny_backbone

FREE = {"repetition_penalty": 1.0, "no_repeat_ngram_size": 0, "stop_at_eos": False}


class NeverTwice(LogitsProcessor):
    per_sequence = ("bias",)

    def __init__(self, group):
        super().__init__(group)
        self.bias = torch.zeros(len(group.sequences), group.backbone.vocabulary_size)

    def observe(self, plain, is_new):
        if is_new:
            self.bias.scatter_(1, plain.tokens[:, None], -1e9)

    def process(self, plain, logits):
        return logits + self.bias


class AsIfAfterTheSea(LogitsProcessor):
    per_sequence = ("other",)

    def __init__(self, group):
        super().__init__(group)
        self.other = SecondContext(group, [group.backbone.context("The sea")] * len(group.sequences))

    def observe(self, plain, is_new):
        if is_new:
            self.other.feed(plain.tokens)

    def prepare(self, steps):
        return self.other.prepare(steps)

    def process(self, plain, logits):
        return self.other.log_probs()


def test_a_processor_follows_its_own_sequences_and_runs_after_their_steering():
    backbone = tiny_backbone()
    plain = [
        make_sequence(backbone, "A", terms, stream=str(length), max_new_tokens=length, top_k=2, **FREE)
        for length in (30, 12, 40)
        for terms in ([], [bag_term(backbone, WORDS)])
    ]
    texts = decode(backbone, plain + [replace(each, processors=[NeverTwice]) for each in plain])
    repeats = [len(text.token_ids) - len(set(text.token_ids)) for text in texts]
    assert sum(repeats[:6]) > 6 and not any(repeats[6:])
    assert [text.gradient_steps > 0 for text in texts] == [False, True] * 6


def test_a_second_context_reads_the_new_tokens_as_that_context_would():
    backbone = tiny_backbone("llama")

    def tokens(prompt, processors):
        sequences = [make_sequence(backbone, prompt, stream=str(n), max_new_tokens=n, **FREE) for n in (3, 9, 6)]
        return [text.token_ids for text in decode(backbone, [replace(s, processors=processors) for s in sequences])]

    assert tokens("A war", [AsIfAfterTheSea]) == tokens("The sea", []) != tokens("A war", [])


def joined(backbone, waves, gaps, scored):
    """The texts, where each wave of sequences joins so many steps after the last."""
    decoder, step_counts, records = Decoder(backbone), set(), []
    for wave, gap in zip(waves, [0, *gaps], strict=True):
        for _ in range(gap):
            decoder.step()
        records += [Record(backbone, each, scored) for each in wave]
        decoder.join(records[-len(wave) :])
        step_counts |= set(decoder.batch.step.tolist())
    while decoder.batch:
        decoder.step()
    return scored_outputs(records, lambda: None), step_counts


def assert_same(texts, expected):
    assert [text.token_ids for text in texts] == [text.token_ids for text in expected]
    for text, other in zip(texts, expected, strict=True):
        assert text.scores.perplexity == pytest.approx(other.scores.perplexity, rel=1e-3)
        assert text.scores.attributes == pytest.approx(other.scores.attributes, abs=1e-3)


@pytest.fixture(scope="module")
def alone():
    backbone = tiny_backbone("llama")
    sequences, scored = every_kind_of_sequence(backbone)
    sequences = sequences[::2]
    return backbone, sequences, scored, [decode(backbone, [each], scored)[0] for each in sequences]


@pytest.mark.slow
@settings(max_examples=2)
@given(data=st.data(), gaps=st.lists(st.integers(1, 7), min_size=2, max_size=2))
def test_sequences_at_different_steps_share_a_batch_and_give_the_texts_that_they_give_alone(alone, data, gaps):
    backbone, sequences, scored, expected = alone
    order = data.draw(st.permutations(range(len(sequences))))
    waves = [order[at::3] for at in range(3)]
    texts, step_counts = joined(backbone, [[sequences[at] for at in wave] for wave in waves], gaps, scored)
    assert len(step_counts) >= 3
    assert_same(texts, [expected[at] for wave in waves for at in wave])


@pytest.mark.slow
def test_sequences_also_join_a_batch_with_shared_beginnings(alone, monkeypatch):
    backbone, sequences, scored, expected = alone
    monkeypatch.setattr(cached, "SLOTS_WORTH_SHARING", 0)
    monkeypatch.setattr(cached, "TOKENS_WORTH_A_TRIE", 0)
    assert_same(joined(backbone, [sequences[:7], sequences[7:]], [4], scored)[0], expected)


def test_cues_follow_their_sequences_through_joins(monkeypatch):
    monkeypatch.setattr("pplm.steering.bag.model._FEWEST_WORD_TOKENS", 0)
    backbone = tiny_backbone("llama")
    reef, army, sky = (bag_term(backbone, words) for words in (["coral reef"], ["war army"], WORDS[:5]))
    assert reef.model.is_cued and not sky.model.is_cued
    sequences = [
        make_sequence(backbone, "A", [term], stream=str(at), max_new_tokens=length, **FREE)
        for at, (term, length) in enumerate([(sky, 6), (reef, 2), (army, 8), (reef, 5)])
    ]
    texts, _ = joined(backbone, [sequences[:3], sequences[3:]], [3], {})
    assert_same(texts, [decode(backbone, [each])[0] for each in sequences])


@pytest.mark.parametrize("kind", ["permutation", "vae"])
def test_sequences_also_join_a_trained_generators_batch(kind):
    backbone = generators.backbone(kind)
    decoding = {"max_new_tokens": 6, "order": "random" if kind == "permutation" else "forward"}
    job = generators.generation(backbone, ["The", "The soup here", ""], decoding=decoding)
    waves = [job.candidates.sequences([(job.candidates.place(index), 0)]) for index in range(3)]
    assert_same(joined(backbone, waves, [1, 2], {})[0], [decode(backbone, wave)[0] for wave in waves])
