"""Reading texts after a perturbed cache, against the stock model, and fitting that perturbation."""

from dataclasses import replace
from random import Random

import pytest
import torch

from pplm.training.cache_fitting import SLOTS, fit_cache, log_likelihoods, texts_to_fit, whole_text
from tests.support.models import FAMILIES, WORDS, decode, make_sequence, stock_model, tiny_backbone

CONTEXT = "a context of more than sixteen tokens"


def stock_log_likelihood(model, context, tokens, delta):
    past = model(torch.tensor([context[:-1]]), use_cache=True).past_key_values
    parts = iter(delta.chunk(2 * len(past.layers), 1))
    for layer in past.layers:
        for name in ("keys", "values"):
            table = getattr(layer, name).clone()
            table[0, :, : len(delta)] += next(parts).unflatten(1, (table.shape[1], -1)).transpose(0, 1)
            setattr(layer, name, table)
    logits = model(torch.tensor([[context[-1], *tokens[:-1]]]), past_key_values=past).logits[0]
    return logits.log_softmax(-1)[range(len(tokens)), tokens].sum()


@pytest.mark.parametrize("family", FAMILIES)
def test_likelihoods_and_their_gradient_are_the_stock_models_whatever_the_lengths(family):
    backbone, texts = tiny_backbone(family), {"": " moon", " and more": " sea tide coral reef", "!": "war army"}
    pairs = [whole_text(backbone, backbone.context(CONTEXT + end), text) for end, text in texts.items()]
    delta = torch.randn(SLOTS, backbone.cache_bytes_per_token // 4, generator=torch.Generator().manual_seed(0))
    own = log_likelihoods(backbone, pairs, delta.requires_grad_())
    expected = torch.stack([stock_log_likelihood(stock_model(family), *pair, delta) for pair in pairs])
    torch.testing.assert_close(own, expected, atol=1e-3, rtol=1e-4)
    torch.testing.assert_close(
        *(torch.autograd.grad(each.sum(), delta) for each in (own, expected)), atol=1e-3, rtol=1e-3
    )


def test_the_decoder_draws_from_the_fitted_cache_and_leaves_other_rows_of_its_batch_alone():
    backbone, draw = tiny_backbone("llama"), Random(0)
    plain = make_sequence(backbone, CONTEXT, repetition_penalty=1, no_repeat_ngram_size=0, stop_at_eos=False)
    texts = ["".join(f" {word}" for word in draw.choices(WORDS[:3], k=12)) for _ in range(400)]
    pairs = [whole_text(backbone, plain.context, text) for text in texts]
    delta = fit_cache(backbone, pairs[8:], lambda: None)
    assert (log_likelihoods(backbone, pairs[:8], delta) > log_likelihoods(backbone, pairs[:8]) + 10).all()

    fitted, beside = decode(backbone, [replace(plain, perturbation=delta), plain])
    likelihood = log_likelihoods(backbone, [(plain.context, fitted.token_ids)], delta)
    assert fitted.scores.perplexity == pytest.approx((-likelihood / len(fitted.token_ids)).exp().item(), rel=1e-3)
    assert beside.token_ids == decode(backbone, [plain])[0].token_ids != fitted.token_ids


def test_a_text_that_is_cut_teaches_no_ending_and_long_texts_are_fewer():
    backbone = tiny_backbone()
    context = backbone.context(CONTEXT)
    (_, short), (_, long) = (whole_text(backbone, context, " moon" * count) for count in (2, 500))
    assert short[-1] in backbone.eos_ids and long[-1] not in backbone.eos_ids
    assert len(context) + len(long) == backbone.context_length
    assert [texts_to_fit(["a" * size] * 500) for size in (10, 400, 50_000)] == [192, 96, 38]
