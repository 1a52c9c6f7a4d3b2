import math
import re

import pytest
import torch

from pplm.errors import InvalidInput
from pplm.jobs.train_generator.muon import orthogonalised
from pplm.jobs.train_generator.vae import kl_weight
from pplm.models.trained.vae.network import Gaussian
from tests.support.generators import (
    PAIRS,
    REVIEWS,
    STRONG_ORIGINAL,
    TEXTS,
    THINGS,
    VERDICTS,
    backbone,
    backbone_of,
    begun,
    masked_base,
    run_of,
    write,
)

pytestmark = pytest.mark.slow

STEPS = 300
LABELS = [{"name": label, "target_label": label} for label in VERDICTS]
GREEDY = {"greedy": True}


def label_of(text):
    return next((label for label, words in VERDICTS.items() if any(word in text for word in words)), None)


def test_the_defaults_keep_the_posterior_and_without_them_its_collapse_is_a_warning():
    result, warnings = run_of("vae", STEPS).report()
    assert result["kl"] > 2 and result["active_units"] >= 4 and not result["collapsed"]
    assert "collapsed" not in "".join(warnings)
    off = {
        "kl_annealing": "none",
        "free_bits": 0,
        "word_dropout": 0,
        "encoder_steps": 0,
        "bow_weight": 0,
        "mean_share": 0,
    }
    (run := begun("vae", examples=TEXTS, steps=120, **off)).advance()
    result, (warning, *_) = run.report()
    assert result["collapsed"] and "has collapsed" in warning
    # The toy texts are 96 equally likely ones, so no model can do better. Without z the bound is tight.
    tokens = len(run.objective.outputs[0]) + 1
    assert (
        math.log(96) * 0.95 < math.log(result["perplexity"]) * tokens <= result["reconstruction"] + result["kl"] + 0.3
    )


def test_samples_have_the_label_asked_for_and_without_one_have_either():
    texts = write(backbone("vae", STEPS), [""], conditions=[*LABELS, {"name": "any"}], samples_per_prompt=20)
    labels = list(map(label_of, texts))
    assert labels[:20].count("good") >= 16 and labels[20:40].count("bad") >= 16
    assert set(labels[40:]) >= {"good", "bad"} and len(set(texts)) > 25
    continued = write(backbone("vae", STEPS), ["The soup"] * 10, decoding=GREEDY)
    assert sum(bool(re.fullmatch(r" \w+ was \w+\.", text)) for text in continued) >= 7


def test_a_rewrite_changes_the_label_and_keeps_the_rest():
    texts = [each["text"] for each in REVIEWS[:48:4]]
    rewrites = write(backbone("vae", STEPS), texts, task="rewrite", conditions=LABELS[1:], decoding=GREEDY)
    assert list(map(label_of, rewrites)).count("bad") >= 10
    assert sum(old.split()[:3] == new.split()[:3] for old, new in zip(texts, rewrites, strict=True)) >= 9


def test_an_interpolation_runs_between_its_ends_and_an_analogy_adds_a_difference():
    model, (a, b) = backbone("vae", STEPS), (REVIEWS[0]["text"], REVIEWS[-1]["text"])
    ends = write(model, [a, b], task="rewrite", decoding=GREEDY)
    walk = write(model, [{"texts": [a, b]}], task="interpolate", samples_per_prompt=5, decoding=GREEDY)
    assert [walk[0], walk[-1]] == ends and ends[0] != ends[1]
    assert write(model, [{"texts": [a, b, b]}, {"texts": [a, a, b]}], task="analogy", decoding=GREEDY) == ends
    with pytest.raises(InvalidInput, match=r"spec.prompts\[0\].* the encoder takes 511"):
        write(model, ["1" * 600], task="rewrite")


def test_a_source_label_changes_nothing_for_a_vae_that_has_no_labels():
    model, prompts = (
        backbone_of(begun("vae", examples=TEXTS)),
        [{"text": "The soup", "source_label": "good"}, "The soup"],
    )
    labelled, plain = write(model, prompts, task="rewrite", decoding=GREEDY)
    assert labelled == plain


def test_responses_keep_to_their_source_and_vary_by_z_alone():
    texts = write(backbone("vae of pairs", 160), [PAIRS[0]["source"]], samples_per_prompt=24, decoding=GREEDY)
    assert sum(text in (PAIRS[0]["target"], PAIRS[1]["target"]) for text in texts) >= 18 and len(set(texts)) > 1


@pytest.mark.parametrize("steering", [{"method": "adaptive"}, STRONG_ORIGINAL])
def test_a_bag_steers_the_decoder(steering):
    conditions = [{"name": "plain"}, {"name": "it", "attributes": [{"words": THINGS[:1]}], "steering": steering}]
    texts = write(
        backbone("vae", STEPS),
        ["The"],
        conditions=conditions,
        samples_per_prompt=40,
        shared_seeds=True,
        decoding={"max_new_tokens": 1},
    )
    plain, steered = (sum(THINGS[0] in text for text in own) for own in (texts[:40], texts[40:]))
    assert steered > plain + 3


@pytest.mark.parametrize(
    "remedy",
    [
        {"kl_annealing": "cyclical"},
        {"free_bits": 5},
        {"word_dropout": 0.9},
        {"encoder_steps": 3},
        {"bow_weight": 0},
        {"mean_share": 0},
        {"flow_steps": 2},
        {"scheduled_sampling": 1},
    ],
    ids=str,
)
def test_every_remedy_changes_what_is_learnt(remedy):
    (run := begun("vae", steps=6, **remedy)).advance()
    assert run.curve[-1]["training_loss"] != run_of("vae", 6).curve[-1]["training_loss"]
    assert math.isfinite(run.report()[0]["perplexity"])


def test_extra_encoder_steps_leave_the_decoder_alone():
    run = begun("vae", steps=100, encoder_steps=2)
    before = {name: weight.clone() for name, weight in run.network.named_parameters()}
    frozen, _ = run.objective.extra_updates(1)
    run._update(run._batch(0), frozen)
    moved = {name.split(".")[0] for name, weight in run.network.named_parameters() if not weight.equal(before[name])}
    assert moved == {"encoder", "to_posterior"} and not run.objective.extra_updates(2)


def test_the_schedules_of_the_kl_weight():
    assert [kl_weight("linear", done) for done in (0, 0.15, 0.9)] == pytest.approx([0, 0.5, 1])
    assert [kl_weight("cyclical", done) for done in (0, 0.0625, 0.2, 0.25)] == pytest.approx([0, 0.5, 1, 0])


def test_the_divergence_and_the_flow_s_determinant_are_right():
    torch.manual_seed(0)
    q, p = (Gaussian(torch.randn(1, 8), torch.randn(1, 8)) for _ in range(2))
    normals = [torch.distributions.Normal(each.mean, (each.log_variance / 2).exp()) for each in (q, p)]
    torch.testing.assert_close(q.divergence(p), torch.distributions.kl_divergence(*normals))
    torch.testing.assert_close(
        q.log_density(p.mean) - p.log_density(p.mean), normals[0].log_prob(p.mean) - normals[1].log_prob(p.mean)
    )
    network = begun("vae", flow_steps=3).network
    for weight in network.flow.parameters():
        torch.nn.init.normal_(weight, std=0.3)
    jacobian = torch.autograd.functional.jacobian(lambda z: network.through_flow(z)[0], q.mean[0])
    torch.testing.assert_close(network.through_flow(q.mean)[1].sum(), jacobian.slogdet().logabsdet)


def test_muon_evens_out_a_matrix_s_singular_values():
    values = torch.linalg.svdvals(
        orthogonalised(torch.randn(48, 16, generator=torch.manual_seed(0)) * torch.logspace(0, 1.5, 16))
    )
    assert 0.6 < values.min() < values.max() < 1.3


def test_a_vae_can_start_from_pretrained_halves(tiny_model):
    from tests.support.models import stock_model

    run = begun("vae", encoder=masked_base("roberta"), decoder=tiny_model, steps=30, learning_rate=0.003)
    assert run.network.decoder.base_model.wpe.weight.equal(stock_model().base_model.wpe.weight)
    run.advance()
    assert run.curve[-1]["reconstruction"] < 0.7 * run.curve[0]["reconstruction"]
    assert len(set(write(backbone_of(run), ["The soup", "The wine"], task="rewrite", conditions=LABELS))) > 1
