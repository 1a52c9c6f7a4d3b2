"""Each family of models against transformers' own forward pass, on tiny random weights."""

import copy
from functools import cache

import pytest
import torch

from pplm.decode.beams import BeamSearch
from pplm.errors import PplmError
from pplm.models import cached
from pplm.models.kv.variants import Variant
from pplm.models.pretrained import causal
from pplm.models.pretrained.causal import CausalBackbone, refuse_as_decoder
from pplm.models.pretrained.general import GeneralBackbone
from pplm.steering.style.model import Style
from tests.support.families import FAST, GENERAL, backbone_of, errors, family_model, ragged_texts
from tests.support.models import decode, every_kind_of_sequence, make_sequence, stock_model, tiny_tokenizer

TOLERANCE = {torch.float32: 1e-4, torch.bfloat16: 0.03}  # of the mean error, relative to the spread of the logits


@cache
def pair(family, dtype=torch.float32):
    model = family_model(family, dtype)
    return backbone_of(model), model


@pytest.mark.parametrize("dtype", TOLERANCE, ids=str)
@pytest.mark.parametrize("family", FAST | GENERAL)
def test_a_family_has_its_own_logits_past_its_window_in_a_ragged_batch(family, dtype):
    backbone, model = pair(family, dtype)
    assert backbone.provenance.general_backbone == (family in GENERAL)
    assert errors(backbone, model, ragged_texts()).mean() < TOLERANCE[dtype]


@pytest.mark.parametrize("family", ["gemma2", "gpt_oss"])
def test_a_window_holds_over_a_shared_beginning_and_in_a_look_ahead(family, monkeypatch):
    monkeypatch.setattr(cached, "TOKENS_WORTH_A_TRIE", 0)
    (backbone, model), texts = pair(family), ragged_texts([30, 30, 28] * 24)
    assert errors(backbone, model, texts[:3]).max() < 1e-4
    cache, _ = backbone.start(texts, 3)
    last = torch.tensor([text[-1] for text in texts])
    ahead = backbone.look_ahead(cache.select(torch.arange(72)), torch.eye(backbone.vocabulary_size)[last], 2)
    for at in range(2):
        expected = model(torch.tensor([texts[2] + texts[2][-1:] * at])).logits[0, -1]
        for hidden in (ahead[2, at], backbone.step(cache, last)[2]):
            torch.testing.assert_close(backbone.logits(hidden[None])[0], expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("family", "wrong"), [("gemma2", {"softcap": None}), ("gemma2", {"window": None}), ("gpt_oss", {"sinks": None})]
)
def test_the_tolerance_in_bfloat16_catches_a_missing_variant(family, wrong):
    model = family_model(family, torch.bfloat16)
    backbone = backbone_of(model)
    for module, variant in backbone._variants.items():
        vars(module)["pplm_variant"] = Variant(**vars(variant) | wrong)
    assert errors(backbone, model, ragged_texts()).mean() > TOLERANCE[torch.bfloat16]


@pytest.mark.parametrize("family", ["gemma2", "gpt_oss", "granite"])
def test_a_descent_lowers_a_logit_by_the_square_of_its_norm(family):
    backbone, texts = pair(family)[0], ragged_texts([20, 20])
    cache = backbone.start(texts, 1)[0].select(torch.arange(2))
    last = torch.tensor([text[-1] for text in texts])
    probe = backbone.probe(cache, last)
    hidden = probe.hidden.detach().requires_grad_()
    before = backbone.logits(hidden)[:, 7]
    gradient = probe.gradient(torch.autograd.grad(before.sum(), hidden)[0], None)
    norms = gradient.norms()
    gradient.descend(torch.full_like(norms, 1e-3))
    drop = before - backbone.logits(backbone.probe(cache, last).hidden)[:, 7]
    torch.testing.assert_close(drop, 1e-3 * norms.square().sum(1), atol=1e-6, rtol=0.02)


def test_long_rope_is_right_on_each_side_of_its_switch_and_across_it():
    fast, model = pair("phi3")
    assert (fast.context_length, fast.is_cut_short) == (64, True)
    general = GeneralBackbone(copy.deepcopy(model), tiny_tokenizer(), "phi")
    assert errors(general, model, ragged_texts([90, 66, 65, 64, 20]), whole=False).max() < 1e-4


@pytest.mark.parametrize("family", ["lfm2", "mamba", "bloom"])
@pytest.mark.slow
def test_on_the_general_backbone_a_steered_text_does_not_depend_on_its_batch(family):
    backbone = pair(family)[0]
    rows, scored = every_kind_of_sequence(backbone)
    rows = [row for row in rows[:18] if row.steering.method == "adaptive"]
    rows = [row for row in rows if not any(isinstance(term.model, Style) for term in row.terms)]
    together = decode(backbone, rows, scored)
    for at in (2, 5, 11):
        (alone,) = decode(backbone, [rows[at]], scored)
        assert alone.token_ids == together[at].token_ids
        assert alone.scores.attributes == pytest.approx(together[at].scores.attributes, abs=1e-4)


def test_beams_on_the_general_backbone_find_what_they_do_on_the_fast_one():
    fast, model = pair("mistral")
    general = GeneralBackbone(copy.deepcopy(model), tiny_tokenizer(), "own")
    rows = [make_sequence(fast, prompt, num_beams=3, greedy=True) for prompt in ("The lake is deep", "", "A")]
    found = [[each.token_ids for each in BeamSearch(backbone, rows, {}).run()] for backbone in (fast, general)]
    assert found[0] == found[1]


def test_a_model_that_reads_ahead_is_refused():
    with pytest.raises(PplmError, match="odd reads the tokens after each one too, so it is not causal"):
        backbone_of(stock_model("bert", intermediate_size=48), "odd")


def test_a_model_whose_logits_our_layers_would_change_is_not_taken(monkeypatch):
    survey = causal.attention_variants
    monkeypatch.setattr(causal, "attention_variants", lambda *given: dict.fromkeys(survey(*given), Variant()))
    with pytest.raises(causal.Unsteerable):
        CausalBackbone(family_model("gemma2"), tiny_tokenizer(), "odd")


@pytest.mark.parametrize("family", ["gemma2", "granite", "bloom"])
def test_a_generator_takes_no_decoder_that_its_backbone_would_get_wrong(family):
    with pytest.raises(PplmError, match="cannot be a generator's decoder"):
        refuse_as_decoder(family_model(family), tiny_tokenizer(), "odd")
