"""A GPU's way of running steps gives the CPU's texts, from a few graphs that stay with the model."""

import gc
import random
from functools import partial
from weakref import ref

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import normalize
from torch.utils._python_dispatch import TorchDispatchMode

from pplm.decode.decoder import Decoder
from pplm.decode.scheduler import Scheduler
from pplm.models import cached
from pplm.models.graphs.capture import CudaGraphs
from pplm.models.graphs.static import StaticCaches, release_static_caches
from pplm.models.kv import layers
from pplm.models.pretrained.causal import CausalBackbone
from pplm.models.pretrained.files import load_causal
from pplm.steering.adaptive import STEPSIZE
from pplm.steering.subset import Subset, survivors
from tests.support.families import FAST, family_model
from tests.support.models import (
    WORDS,
    bag_term,
    decode,
    every_kind_of_sequence,
    make_sequence,
    pretrained,
    tiny_backbone,
    tiny_tokenizer,
)
from tests.support.recording import as_on_a_gpu, graphed_backbone, recorded_graphs

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")


@pytest.fixture
def graphs():
    with recorded_graphs() as captured:
        yield captured


def assert_same(texts, expected):
    assert [(text.token_ids, text.gradient_steps) for text in texts] == [
        (text.token_ids, text.gradient_steps) for text in expected
    ]
    for text, other in zip(texts, expected, strict=True):
        assert text.scores.perplexity == pytest.approx(other.scores.perplexity, rel=1e-3)
        assert text.scores.attributes == pytest.approx(other.scores.attributes, abs=1e-3)


def uneven(backbone, count, seed=0, longest=40, is_steered=True):
    draw, terms = random.Random(seed), [bag_term(backbone, WORDS[:6])] * is_steered
    prompts = (" ".join(draw.choices(WORDS[6:], k=draw.randint(0, 9))) for _ in range(count))
    return [
        make_sequence(backbone, prompt, terms, stream=f"{seed}/{at}", max_new_tokens=draw.randint(2, longest))
        for at, prompt in enumerate(prompts)
    ]


@pytest.mark.parametrize("family", ["gpt2", "llama"])
@pytest.mark.slow
def test_every_kind_of_steering_gives_the_same_texts(graphs, monkeypatch, caplog, family):
    plain, graphed = tiny_backbone(family), graphed_backbone(family)
    expected = decode(plain, *every_kind_of_sequence(plain))
    monkeypatch.setattr(cached, "SLOTS_WORTH_SHARING", 0)
    monkeypatch.setattr(cached, "TOKENS_WORTH_A_TRIE", 0)
    for _ in ("captured", "kept"):
        assert_same(decode(graphed, *every_kind_of_sequence(graphed)), expected)
    assert max(graph.replays for graph in graphs) > 20 and not caplog.text


@pytest.mark.slow
@pytest.mark.parametrize("family", FAST)
def test_every_family_gives_the_same_texts_whether_or_not_it_can_be_captured(graphs, family):
    plain, graphed = (
        CausalBackbone(family_model(family), tiny_tokenizer(), "tiny"),
        as_on_a_gpu(family_model(family), tiny_tokenizer()),
    )
    assert_same(decode(graphed, uneven(graphed, 3, longest=12)), decode(plain, uneven(plain, 3, longest=12)))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
def test_rows_that_join_and_leave_and_outgrow_their_cache_keep_their_texts(graphs, monkeypatch, seed):
    monkeypatch.setattr("pplm.models.graphs.static._LEAST_REACH", 8)
    monkeypatch.setattr("pplm.decode.scheduler._SEPARATE_PASSES_STEPS", 2)
    plain, graphed = tiny_backbone("llama"), graphed_backbone("llama")

    def rows(backbone):
        return uneven(backbone, 14, seed, 12) + uneven(backbone, 9, seed, 70, False) + uneven(backbone, 9, seed, 70)

    assert_same(Scheduler(graphed, 10).decode(rows(graphed))[0], decode(plain, rows(plain)))


def test_beams_give_the_same_texts(graphs):
    def texts(backbone):
        rows = [make_sequence(backbone, each, num_beams=3, greedy=True) for each in ("The lake", "A war of the sea")]
        return Scheduler(backbone, 6).decode(rows)[0]

    assert_same(texts(graphed_backbone()), texts(tiny_backbone()))
    assert graphs


@pytest.mark.slow
@pytest.mark.parametrize("batch_size", [64, 512])
def test_a_steered_job_of_uneven_texts_takes_few_captures_and_the_next_takes_none(graphs, batch_size):
    backbone = graphed_backbone("llama")
    first = Scheduler(backbone, batch_size).decode(uneven(backbone, 256))
    captured = len(graphs)
    Scheduler(backbone, batch_size).decode(uneven(backbone, 256, seed=1))
    assert Scheduler(backbone, batch_size).decode(uneven(backbone, 256)) == first
    assert 0 < len(graphs) == captured <= 10


def test_an_unsteered_token_takes_few_operators_beside_its_graph(graphs):
    launched = []

    class Counting(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            launched.extend([operator] * (not operator.is_view))
            return operator(*args, **kwargs or {})

    backbone = graphed_backbone("llama")
    decoder = Decoder(backbone, [make_sequence(backbone, min_new_tokens=8)])
    decoder.step()
    with Counting():
        decoder.step()
    assert graphs[0].replays == 2 and len(launched) < 100


def test_two_batches_at_once_never_share_a_cache(graphs):
    backbone = graphed_backbone("llama")
    first, second = ([make_sequence(backbone, prompt, min_new_tokens=8)] for prompt in ("The lake", "A war"))
    expected = decode(backbone, first), decode(backbone, second)
    paused, made = Decoder(backbone, first), []
    assert paused.run(lambda: made.append(decode(backbone, second))) == expected[0]
    assert made == [expected[1]] * 8


def test_a_row_that_overflowed_leaves_nothing_in_the_row_that_takes_its_place(graphs):
    backbone, tokens = graphed_backbone("llama"), torch.tensor([5, 6])
    cache, _ = backbone.start([[0, 1], [0, 2]], 20)
    for count in (1, 2):
        cache.expect(count)
        backbone.step(cache, tokens)
    for table in cache.tables:
        table[0] = torch.nan
    cache.keep([1])
    cache.expect(3)
    assert backbone.step(cache, tokens[:1]).isfinite().all()


@pytest.mark.parametrize("cause", ["it is large", "a large batch begins", "another model loads"])
def test_a_static_cache_is_freed_without_the_garbage_collector(monkeypatch, cause):
    monkeypatch.setattr(CudaGraphs, "capture", lambda _, work: work)
    backbone = graphed_backbone("llama")
    backbone.graphs.caches = StaticCaches(room=1 if cause == "it is large" else 10**6)
    gc.disable()
    try:
        decoder = Decoder(backbone, uneven(backbone, 2))
        decoder.step()
        caches = decoder.batch.cache, next(iter(decoder.batch.processors)).cache
        tables = [ref(each.lease.static.tables[0]) for each in caches]
        del caches
        decoder.run()
        assert [each() is None for each in tables] == [cause == "it is large"] * 2
        if cause == "a large batch begins":
            backbone.start([[0, 1]] * 64, 64)
        elif cause == "another model loads":
            release_static_caches()
        assert all(each() is None for each in tables)
    finally:
        gc.enable()


def test_a_sixteen_bit_model_has_such_a_cache_and_is_perturbed_in_float32(graphs):
    backbone = graphed_backbone("llama", torch.bfloat16)
    decoder = Decoder(backbone, uneven(backbone, 2))
    decoder.step()
    (method,) = decoder.batch.processors
    assert (decoder.batch.cache.tables[0].dtype, method.cache.tables[0].dtype) == (torch.bfloat16, torch.float32)
    assert 2 * backbone.cache_bytes_per_token == tiny_backbone("llama").cache_bytes_per_token


@pytest.mark.slow
@pytest.mark.parametrize("name", ["distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"])
@torch.no_grad()
def test_gradient_steps_in_bfloat16_raise_a_topic_as_far_as_in_float32(monkeypatch, name):
    monkeypatch.setattr(CudaGraphs, "capture", lambda _, work: work)
    model, tokenizer, _ = load_causal(name, None, torch.bfloat16, lambda _: None)

    def gains(backbone):
        text = backbone.context("The lake lies high in the hills, and freezes over in most winters.")
        words = torch.tensor([tokens[0] for tokens in backbone.encode([" planet", " moon", " orbit", " star"])])
        ascent = normalize(backbone.output_vectors(words).mean(0) - backbone.vocabulary.centre, dim=0)[None]
        cache, _ = backbone.start([text[:5]], 8)
        upper = backbone.upper_half(cache, torch.tensor([0]))
        assert 2 * len(upper.tables) == len(cache.tables)
        for token in torch.tensor(text[4:12])[:, None]:
            plain = backbone.step(cache, token)
            probe = backbone.probe(upper, token, cache.mid_hidden)
            yield float(((probe.hidden - plain) * ascent).sum())
            gradient = probe.gradient(-ascent, None)
            gradient.descend(STEPSIZE / gradient.norms())
            probe.commit()

    narrow, wide = (list(gains(each))[2:] for each in (as_on_a_gpu(model, tokenizer), pretrained.get(name)))
    assert min(wide) > 0 and narrow == pytest.approx(wide, rel=0.2)


def refuse(*_, **__):
    raise RuntimeError("not on this machine")


@pytest.mark.parametrize("failing", ["captured", "compiled"])
def test_a_model_that_cannot_be_compiled_or_captured_still_runs_and_says_so_once(graphs, monkeypatch, caplog, failing):
    plain, graphed = tiny_backbone(), graphed_backbone()
    graphed.graphs.can_compile = failing == "compiled"
    monkeypatch.setattr(*((layers, "_compiled") if failing == "compiled" else (CudaGraphs, "capture")), refuse)
    for count in (9, 10):
        assert_same(decode(graphed, uneven(graphed, count, longest=5)), decode(plain, uneven(plain, count, longest=5)))
    assert caplog.text.count("runs slower") == caplog.text.count(f"could not be {failing}") == 1
    assert bool(graphs) == (failing == "compiled")


@pytest.mark.slow
def test_all_layers_share_their_compiled_code(monkeypatch, caplog):
    traced = []

    def compiler(graph, _, options=None):
        traced.append(graph)
        return graph.forward

    monkeypatch.setattr(CudaGraphs, "capture", lambda _, work: layers.compiled_layers()(work))
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=compiler))
    monkeypatch.setattr("pplm.models.linear.CAN_PACK", False)
    counts = []
    for depth in (6, 10):
        model = partial(family_model, "granite", num_hidden_layers=depth)
        plain, graphed = CausalBackbone(model(), tiny_tokenizer(), "tiny"), as_on_a_gpu(model(), tiny_tokenizer())
        graphed.graphs.can_compile = True
        assert_same(decode(graphed, uneven(graphed, 9, longest=5)), decode(plain, uneven(plain, 9, longest=5)))
        counts.append(len(traced))
    layers._compiled.cache_clear()
    assert 0 < counts[0] == counts[1] and "runs slower" not in caplog.text


@needs_cuda
@pytest.mark.parametrize("family", ["gpt2", "llama"])
def test_cuda_graphs_give_the_cpus_texts_and_give_them_again(caplog, family):
    plain, backbone = tiny_backbone(family), tiny_backbone(family, "cuda")
    texts = decode(backbone, *every_kind_of_sequence(backbone))
    assert "runs slower" not in caplog.text
    assert_same(texts, decode(plain, *every_kind_of_sequence(plain)))
    assert decode(backbone, *every_kind_of_sequence(backbone)) == texts


@given(st.lists(st.tuples(st.booleans(), st.booleans()), min_size=1, max_size=12))
def test_a_subset_follows_its_rows_and_only_the_last_rows_move(rows):
    members, staying = [at for at, (is_member, _) in enumerate(rows) if is_member], [stays for _, stays in rows]
    subset, kept = Subset(members, len(rows), torch.device("cpu")), survivors(staying)
    own = subset.follow(kept)
    assert all(old == new or old >= len(kept) for new, old in enumerate(kept))
    assert subset.of(torch.tensor(kept)).tolist() == [members[at] for at in own]
    assert sorted(members[at] for at in own) == [at for at in members if staying[at]]
