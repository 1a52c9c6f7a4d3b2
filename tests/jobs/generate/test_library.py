"""`pplm.generate`: whole specs, with no server."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import pplm
from pplm.decode import batching
from pplm.models.pretrained.causal import CausalBackbone
from tests.support.models import HIDDEN, WORDS, random_head

SKY = {"name": "sky", "words": WORDS}
CONDITIONS = [{"name": "plain"}, {"name": "sky", "attributes": [SKY]}]


@pytest.fixture
def generate(tiny_model):
    def run(attributes=(), **spec):
        usual = {"prompts": ["The lake is long", "", "A"], "conditions": CONDITIONS, "decoding": {"max_new_tokens": 8}}
        return pplm.generate({"model": tiny_model, "seed": 3, **usual, **spec}, attributes=attributes, device="cpu")

    return run


def tokens(samples):
    return [sample.token_ids for sample in samples]


def test_samples_are_indexed_by_prompt_then_condition_then_sample(generate):
    prompts = [
        {"text": "A long one", "id": 7, "metadata": {"set": "b"}, "conditions": ["sky", "plain"]},
        {"text": "B", "conditions": ["sky"]},
    ]
    samples = generate(prompts=prompts, samples_per_prompt=2, batch_size=4)
    assert [(s.index, s.prompt_id, s.condition, s.sample_index) for s in samples] == [
        (0, "7", "plain", 0),
        (1, "7", "plain", 1),
        (2, "7", "sky", 0),
        (3, "7", "sky", 1),
        (4, "1", "sky", 0),
        (5, "1", "sky", 1),
    ]
    assert (samples[0].metadata, samples[0].prompt, samples[4].prompt_index) == ({"set": "b"}, "A long one", 1)


def test_the_seed_alone_decides_the_samples(generate):
    first = generate(samples_per_prompt=2)
    assert generate(samples_per_prompt=2) == first
    assert tokens(generate(samples_per_prompt=2, batch_size=5)) == tokens(first)
    assert tokens(generate(samples_per_prompt=2, seed=4)) != tokens(first)
    assert len(set(map(tuple, tokens(first)))) == len(first)


def test_shared_seeds_pair_the_conditions(generate):
    conditions = [{"name": "plain"}, {"name": "off", "attributes": [SKY], "steering": {"strength": 0}}]
    shared, own = (tokens(generate(conditions=conditions, shared_seeds=flag)) for flag in (True, False))
    assert shared[0::2] == shared[1::2]
    assert own[0::2] != own[1::2]


def test_every_sample_is_scored_on_every_attribute_of_the_job(generate, tiny_model):
    head = random_head()
    mood = {"name": "mood", "model": tiny_model, "labels": list(head.labels)}
    mood |= {"weight": head.weight.tolist(), "bias": head.bias.tolist()}
    steered = [{"words": ["sea"]}, {"name": "mood", "label": "yes"}, {"name": "space", "direction": "away"}]
    for sample in generate([mood], conditions=[{"name": "plain"}, {"name": "mix", "attributes": steered}]):
        assert list(sample.scores.attributes) == ["mix[0]", "mood:yes", "space"]
        assert all(0 <= score <= 1 for score in sample.scores.attributes.values())


def test_a_head_of_another_width_is_refused(generate, tiny_model):
    head = {"name": "h", "model": tiny_model, "labels": ["a", "b"], "weight": [[1.0], [2.0]], "bias": [0, 0]}
    with pytest.raises(pplm.InvalidInput, match=f'"h:a" has rows of 1 numbers, but the hidden size .* is {HIDDEN}'):
        generate([head], conditions=[{"name": "c", "attributes": [{"name": "h", "label": "a"}]}])


def test_a_prompt_fits_up_to_the_last_position_and_a_longer_one_is_named(generate):
    fitting = {"prompts": ["1" * 119], "decoding": {"max_new_tokens": 8, "min_new_tokens": 8}}
    assert [len(sample.token_ids) for sample in generate(**fitting)] == [8, 8]
    with pytest.raises(pplm.InvalidInput, match=r'spec.prompts\[1\]: prompt "long" has 120 tokens.* room for 119'):
        generate(prompts=["A", {"id": "long", "text": "1" * 120}])


def test_original_reports_the_words_that_it_drops(generate):
    def run(words):
        return generate(conditions=[{"name": "c", "attributes": [{"words": words}]}], steering={"method": "original"})

    with pytest.warns(UserWarning, match='loses 1 of its words: "coral reef"'):
        assert tokens(run(["moon", "coral reef"])) == tokens(run(["moon"]))
    with pytest.raises(pplm.InvalidInput, match=r"conditions\[0\].attributes\[0\]: every word takes several tokens"):
        run(["coral reef"])


def test_a_batch_size_that_does_not_fit_is_lowered_with_a_warning(generate, monkeypatch):
    monkeypatch.setattr(batching, "total_memory", lambda device: 2**20)
    with pytest.warns(UserWarning, match="batch_size 4096 does not fit"):
        assert len(generate(batch_size=4096)) == 6


def test_a_descriptions_own_caches_make_the_batch_smaller(generate, monkeypatch):
    def size(attribute):
        with pytest.warns(UserWarning, match="does not fit") as caught:
            generate(batch_size=4096, prompts=["A"], conditions=[{"name": "c", "attributes": [attribute]}])
        return int(str(caught[0].message).split()[-3])

    monkeypatch.setattr(batching, "total_memory", lambda device: 2**24)
    assert size({"description": "the sea"}) < size(SKY)


def fail_above(monkeypatch, rows, fail):
    logits = CausalBackbone.logits
    monkeypatch.setattr(CausalBackbone, "logits", lambda self, h: fail() if len(h) > rows else logits(self, h))


def raise_as_cuda_does():
    raise torch.OutOfMemoryError


@pytest.mark.parametrize("fail", [lambda: torch.empty(2**58), lambda: bytes(2**60), raise_as_cuda_does])
def test_out_of_memory_halves_the_batch_and_loses_no_sample(generate, monkeypatch, fail):
    expected = generate(samples_per_prompt=3)
    fail_above(monkeypatch, 5, fail)
    with pytest.warns(UserWarning, match="Memory ran out, so some samples were made in batches of 5 "):
        assert tokens(generate(samples_per_prompt=3)) == tokens(expected)
    fail_above(monkeypatch, 0, fail)
    with pytest.raises(pplm.PplmError, match="out of memory with a batch of one text"):
        generate()


def test_another_error_is_not_taken_for_lack_of_memory(generate, monkeypatch):
    fail_above(monkeypatch, 2, lambda: torch.ones(2) @ torch.ones(3))
    with pytest.raises(RuntimeError, match="size"):
        generate()


@pytest.mark.parametrize(("direction", "sign"), [("toward", 1), ("away", -1)])
def test_best_of_keeps_the_candidate_with_the_best_score(generate, direction, sign):
    spec = {
        "conditions": [{"name": "c", "attributes": [{**SKY, "direction": direction}]}],
        "steering": {"method": "original", "num_iterations": 0},
        "decoding": {"max_new_tokens": 20, "top_k": 0},
        "samples_per_prompt": 8,
    }
    one, best = generate(**spec), generate(**spec, selection={"best_of": 4})
    gains = [sign * (b.scores.attributes["sky"] - a.scores.attributes["sky"]) for a, b in zip(one, best, strict=True)]
    assert min(gains) >= 0 < max(gains)


@pytest.mark.filterwarnings("ignore:.*miss its thresholds")
def test_thresholds_redraw_and_a_sample_that_never_meets_them_is_kept(generate):
    def run(attempts):
        return generate(samples_per_prompt=6, selection={"max_perplexity": 30, "max_attempts": attempts})

    once, again = run(1), run(3)
    assert all(sample.accepted == ((sample.scores.perplexity or 1e9) <= 30) for sample in once + again)
    assert 0 < sum(sample.accepted for sample in once) < sum(sample.accepted for sample in again)
    assert all(a.token_ids == b.token_ids for a, b in zip(once, again, strict=True) if a.accepted)


@given(sizes=st.lists(st.integers(1, 50), min_size=1, max_size=8), most=st.integers(1, 70))
def test_chunks_hold_every_index_once_and_are_the_fewest_that_fit(sizes, most):
    ranges = [(100 * at, 100 * at + size) for at, size in enumerate(sizes)]
    chunks = [[index for pair in chunk for index in range(*pair)] for chunk in batching.cut(ranges, most)]
    assert [index for chunk in chunks for index in chunk] == [index for pair in ranges for index in range(*pair)]
    assert max(map(len, chunks)) <= most
    assert len(chunks) == -(-sum(sizes) // most)


def test_a_huge_job_of_tiny_batches_has_a_bounded_plan():
    assert sum(1 for _ in batching.cut([(0, 10**7)], 1)) == batching.MAX_CHUNKS
