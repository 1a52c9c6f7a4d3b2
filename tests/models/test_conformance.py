"""What every backbone must do, checked against a full pass through its network with stock attention."""

import weakref

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoConfig

from pplm.errors import InvalidInput, PplmError
from pplm.models import cached
from pplm.models.devices import choose_device, choose_dtype
from pplm.models.kv.shared_prompts import Span, group_rows
from pplm.models.loading import LoadedBackbones
from tests.support import generators
from tests.support.models import FAMILIES, pretrained, stock_model, tiny_backbone, tiny_tokenizer

PROMPTS = ["The lake is deep", "", "A", "The lake is deep"]


@pytest.fixture(params=["own prompts", "shared prompts, prefilled in pieces"])
def layout(request, monkeypatch):
    if request.param != "own prompts":
        monkeypatch.setattr(cached, "SLOTS_WORTH_SHARING", 0)
        monkeypatch.setattr(cached, "PREFILL_TOKENS", 1)
        monkeypatch.setattr(cached, "TOKENS_WORTH_A_TRIE", 0)
        monkeypatch.setattr(cached, "SLOTS_WORTH_FACTORS", 0)


@pytest.fixture(params=[*FAMILIES, *generators.KINDS])
def pair(request, layout):
    """A backbone, and a function from a row's tokens and conditioning to their hidden states and the last logits."""

    def stock(tokens, _):
        full = stock_model(request.param)(torch.tensor([tokens]), output_hidden_states=True)
        return full.hidden_states[-1][0], full.logits[0, -1]

    with torch.no_grad():
        if request.param in FAMILIES:
            yield tiny_backbone(request.param), stock
        else:
            yield generators.backbone(request.param), generators.full_pass(request.param)


def started(backbone):
    requests = generators.requests_for(backbone, PROMPTS)
    framed = list(map(backbone.build_context, requests))
    contexts, conditioning = [each.tokens for each in framed], backbone.conditioning(requests, framed)
    return contexts, *backbone.start(contexts, 4, conditioning), torch.tensor([context[-1] for context in contexts])


def test_padded_cached_steps_equal_a_full_pass(pair):
    backbone, full_pass = pair
    contexts, cache, before, last = started(backbone)
    first, second = backbone.step(cache, last), backbone.step(cache, torch.full_like(last, 9))
    for row, context in enumerate(contexts):
        hidden, logits = full_pass([*context, 9], None if cache.conditioning is None else cache.conditioning[row])
        allowed = backbone.logits(second)[row] > -1000
        torch.testing.assert_close(backbone.logits(second)[row][allowed], logits[allowed], atol=2e-4, rtol=0)
        torch.testing.assert_close((before + first + second)[row], hidden.sum(0), atol=5e-4, rtol=0)


def test_reordered_rows_go_on_as_those_that_they_were_given(pair):
    backbone, _ = pair
    requests = generators.requests_for(backbone, PROMPTS[:1]) * 3
    framed = list(map(backbone.build_context, requests))
    cache, _ = backbone.start([each.tokens for each in framed], 3, backbone.conditioning(requests, framed))
    for tokens in ([framed[0].tokens[-1]] * 3, [7, 8, 9]):
        backbone.step(cache, torch.tensor(tokens))
    rows, tokens = torch.tensor([2, 2, 0]), torch.tensor([10, 11, 12])
    expected = backbone.step(cache.select(rows), tokens)
    cache.reorder(rows)
    torch.testing.assert_close(backbone.step(cache, tokens), expected, atol=1e-4, rtol=0)


def test_selected_rows_go_on_as_they_would_have_and_share_nothing(pair):
    backbone, _ = pair
    _, cache, _, last = started(backbone)
    rows = torch.tensor([2, 0, 0])
    chosen = cache.select(rows)
    expected = backbone.step(cache, last)[rows]
    for keys in cache.keys:
        keys.zero_()
    torch.testing.assert_close(backbone.step(chosen, last[rows]), expected, atol=1e-4, rtol=0)


def test_a_probe_and_a_look_ahead_leave_the_cache_as_it_was(pair):
    backbone, _ = pair
    _, cache, _, last = started(backbone)
    probe = backbone.probe(cache.select(torch.arange(4)), last)
    torch.testing.assert_close(probe.hidden, backbone.probe(probe.trace.cache, last).hidden)
    ahead = backbone.look_ahead(cache, torch.eye(backbone.vocabulary_size)[last], 2)
    steps = torch.stack([backbone.step(cache, last), backbone.step(cache, last)], 1)
    torch.testing.assert_close(probe.hidden, steps[:, 0], atol=1e-4, rtol=0)
    torch.testing.assert_close(ahead, steps, atol=1e-4, rtol=0)


def test_a_descent_has_the_norm_it_reports_and_lowers_the_loss_by_its_square(pair):
    backbone, _ = pair
    contexts, cache, _, last = started(backbone)
    cache = cache.select(torch.arange(4))
    probe, before = backbone.probe(cache, last), cache.select(torch.arange(4))
    gradient = probe.gradient(backbone.output_vectors(torch.tensor([7] * 4)), None)
    norms = gradient.norms()
    gradient.descend(torch.full_like(norms, 1e-3))
    moves = [
        (new - old) * cache.in_use()[:, None, :, None]
        for new, old in zip(cache.keys + cache.values, before.keys + before.values, strict=True)
    ]
    moved = sum(move.square().sum((1, 2, 3)) for move in moves).sqrt()
    torch.testing.assert_close(moved, 1e-3 * norms.norm(dim=1), atol=1e-5, rtol=1e-2)
    drop = (backbone.logits(probe.hidden) - backbone.logits(backbone.probe(cache, last).hidden))[:, 7]
    torch.testing.assert_close(drop, 1e-3 * norms.square().sum(1), atol=1e-5, rtol=0.1)
    assert (norms.sum(1) > 0).tolist() == [len(each) > 1 for each in contexts], "one token has no cache to move"


def test_a_committed_probe_is_a_step_and_a_shallow_gradient_is_the_top_of_the_full_one(pair):
    backbone, _ = pair
    _, cache, _, last = started(backbone)
    cache = cache.select(torch.arange(4))
    stepped, at_hidden = cache.select(torch.arange(4)), backbone.output_vectors(last)
    full, shallow = backbone.probe(cache, last).gradient(at_hidden, None), backbone.probe(cache, last, cache.mid_hidden)
    torch.testing.assert_close(shallow.gradient(at_hidden, None).norms(), full.norms()[:, 1:])
    shallow.commit()
    backbone.step(stepped, last)
    torch.testing.assert_close(backbone.step(cache, last), backbone.step(stepped, last))


def test_an_upper_half_probes_as_the_whole_cache_does(pair):
    backbone, _ = pair
    _, cache, _, last = started(backbone)
    rows = torch.tensor([3, 2])
    upper, whole = backbone.upper_half(cache, rows), cache.select(rows)
    assert (len(upper.keys), len(whole.keys)) == (2 if cache.spare else 1, 2)
    for tokens in (last, last + 1, last + 2):
        backbone.step(cache, tokens)
        probes = [backbone.probe(each, tokens[rows], cache.mid_hidden[rows]) for each in (upper, whole)]
        torch.testing.assert_close(probes[0].hidden, probes[1].hidden, atol=1e-4, rtol=0)
        for probe in probes:
            probe.gradient(backbone.output_vectors(tokens[rows]), None).descend(torch.full((2, 1), 0.1))
            probe.commit()


def test_kept_rows_go_on_as_they_would_have_in_the_same_memory(pair):
    backbone, _ = pair
    _, cache, _, last = started(backbone)
    backbone.step(cache, last)
    expected, address = backbone.step(cache.select(torch.arange(4)), last)[[0, 3, 2]], cache.keys[0].data_ptr()
    cache.keep([0, 3, 2])
    torch.testing.assert_close(backbone.step(cache, last[[0, 3, 2]]), expected, atol=1e-4, rtol=0)
    assert cache.keys[0].data_ptr() == address


def test_rows_of_one_long_prompt_hold_one_copy_of_it():
    backbone = tiny_backbone()
    cache, _ = backbone.start([backbone.context("1" * 100)] * 30, 4)
    assert (cache.shared[0].tables[0].shape[:3], cache.keys[0].shape[:3]) == ((1, 4, 100), (30, 4, 5))


@given(st.lists(st.integers(0, 6), min_size=1, max_size=30))
def test_every_row_is_grouped_with_its_prompt_and_few_seats_are_empty(prompts):
    spans = [Span(0, (prompt,)) for prompt in prompts]
    grouping = group_rows(spans)
    assert [grouping.spans[group] for group in grouping.groups] == spans
    assert len(grouping.spans) * max(map(grouping.groups.count, grouping.groups)) <= 2 * len(prompts)


def test_a_tiny_gradient_survives_float16():
    def norms(dtype):
        backbone = tiny_backbone("llama", "cpu", dtype)
        _, cache, _, last = started(backbone)
        return backbone.probe(cache, last).gradient(1e-10 * backbone.output_vectors(last), None).norms()

    torch.testing.assert_close(norms(torch.float16), norms(torch.float32), atol=0, rtol=0.05)


@pytest.mark.slow
def test_the_vocabulary_finds_related_words():
    backbone = pretrained.get("distilbert/distilgpt2")
    vocabulary = backbone.vocabulary
    likeness = vocabulary.likeness(torch.tensor(backbone.encode([" violin piano trumpet"])[0]))
    assert " guitar" in backbone.decode(vocabulary.tokens[likeness.topk(20).indices].tolist())
    assert not vocabulary.likeness(torch.tensor([0])).any()


def test_a_model_that_is_not_causal_is_refused_by_name_before_its_weights_are_read(tmp_path):
    AutoConfig.for_model("t5", architectures=["T5ForConditionalGeneration"]).save_pretrained(tmp_path)
    with pytest.raises(PplmError, match="is a T5ForConditionalGeneration, which does not continue a text"):
        LoadedBackbones("cpu").get(str(tmp_path))


def test_a_special_token_typed_in_a_prompt_is_text():
    backbone = tiny_backbone()
    assert backbone.context("a<|end|>b").count(0) == 1


def test_a_loaded_model_is_kept(tiny_model):
    loaded = LoadedBackbones("cpu")
    assert loaded.get(tiny_model) is loaded.get(tiny_model, None, "float32")
    assert loaded.get(tiny_model, None, "bfloat16").provenance.dtype == "bfloat16"


def test_an_unloaded_model_is_freed_before_the_next_one_loads(tiny_model):
    loaded = LoadedBackbones("cpu")
    held = [loaded.get(tiny_model)]
    assert len(held[0].vocabulary.tokens)
    first = weakref.ref(held[0])
    loaded.before_unloading.append(held.clear)
    loaded.get(tiny_model, None, "bfloat16")
    assert first() is not None
    loaded.get(tiny_model, None, "float16")
    assert first() is None


def test_pickled_weights_are_never_loaded(tmp_path):
    stock_model().config.save_pretrained(tmp_path)
    tiny_tokenizer().save_pretrained(tmp_path)
    torch.save(stock_model().state_dict(), tmp_path / "pytorch_model.bin")
    with pytest.raises(PplmError, match=r"Could not load .*safetensors"):
        LoadedBackbones("cpu").get(str(tmp_path))


def test_a_bad_device_or_dtype_names_its_setting():
    with pytest.raises(InvalidInput, match=r'PPLM_DEVICE: .*"cuda:99"'):
        choose_device("cuda:99")
    with pytest.raises(InvalidInput, match=r'PPLM_DTYPE: .*Did you mean "float32"'):
        choose_dtype("float23")
