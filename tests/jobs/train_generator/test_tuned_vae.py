import pytest

from pplm.jobs.train_generator.spec import DEFAULT_DECODER, VaeSpec
from pplm.models.pretrained.files import load_causal
from pplm.models.trained.tuned import cues
from tests.jobs.train_generator.test_vae import GREEDY, LABELS, label_of
from tests.support.generators import (
    REVIEWS,
    TEXTS,
    backbone,
    backbone_of,
    begun,
    causal_base,
    generation,
    requests_for,
    run_of,
    write,
)

STEPS = 240


@pytest.mark.slow
def test_it_starts_as_the_decoder_and_leaves_its_feed_forward_layers_and_the_encoder_alone():
    before, after = (dict(run_of("tuned", steps).network.named_parameters()) for steps in (0, STEPS))
    base, attention, feed_forward = (
        load_causal(causal_base()).model.state_dict(),
        "h.1.attn.c_attn.weight",
        "h.1.mlp.c_fc.weight",
    )
    assert before[f"decoder.transformer.{attention}"].equal(base[f"transformer.{attention}"])
    assert not after[f"decoder.transformer.{attention}"].equal(base[f"transformer.{attention}"])
    assert after[f"decoder.transformer.{feed_forward}"].equal(base[f"transformer.{feed_forward}"])
    assert after["word_vectors"].equal(before["word_vectors"])
    assert run_of("tuned", STEPS).curve[-1]["kl"] == pytest.approx(8, abs=0.01), "a nat in each unit"


@pytest.mark.slow
def test_samples_have_the_label_asked_for():
    texts = write(backbone("tuned", STEPS), [""], conditions=LABELS, samples_per_prompt=20)
    assert list(map(label_of, texts[:20])).count("good") >= 16 and list(map(label_of, texts[20:])).count("bad") >= 16


@pytest.mark.slow
def test_a_rewrite_changes_only_what_gives_the_label_away():
    texts = [each["text"] for each in REVIEWS[:48:4]]
    both = write(backbone("tuned", STEPS), texts, task="rewrite", conditions=LABELS, decoding=GREEDY)
    assert list(map(label_of, both[::2])).count("good") >= 10
    assert list(map(label_of, both[1::2])).count("bad") >= 10
    assert sum(old.split()[:4] == new.split()[:4] for old, new in zip(texts, both[1::2], strict=True)) >= 10


def test_an_interpolation_s_templates_cross_from_one_text_to_the_other():
    a, b, model = "The pizza here was great.", "The wine today was lovely.", backbone("tuned")
    job = generation(model, [{"texts": [a, b]}], task="interpolate", samples_per_prompt=3)
    first, middle, last = (
        each.context[:-1] for each in job.candidates.sequences([(job.candidates.place(at), 0) for at in range(3)])
    )
    opening, ending, *ends = model.encode(["The wine", "was great.", a, b])
    assert [first, last] == ends and middle == [*opening, model.network.about["tokens"]["blank"], *ending]


def test_texts_that_share_their_rarer_words_lie_near():
    model = backbone("tuned")
    one, near, far = model.embeddings(requests_for(model, ["The soup was poor.", "SOUP, poor!", "The wine was great."]))
    assert one @ near > one @ far


@pytest.mark.parametrize("examples", [TEXTS[:2], [{"text": "?", "label": "a"}, {"text": "b " * 99, "label": "a"}]])
@pytest.mark.slow
def test_it_trains_on_next_to_nothing_and_takes_any_prompt(examples):
    (run := begun("tuned", examples=examples, steps=2, latent_size=64, max_text_tokens=100)).advance()
    model = backbone_of(run)
    assert len(write(model, ["", "…", "суп"], task="rewrite")) == 3 and run.report()[0]["perplexity"] > 1
    assert len(write(model, [{"texts": ["", "a"]}], task="interpolate", samples_per_prompt=3)) == 3
    assert len(write(model, [{"texts": ["", "a", "b"]}], task="analogy")) == 1


def test_the_words_that_tell_are_blanked_and_no_others():
    weights = cues.fitted(*([each[key] for each in REVIEWS] for key in ("text", "label")))
    text = "The soup was lovely, just GREAT."
    assert cues.likeliest_label(weights, text) == "good"
    assert [text[a:b] for a, b in cues.telling_spans(weights["good"], text, 0.5)] == ["lovely", "GREAT"]
    assert len(cues.telling_spans(weights["good"], "Nothing tells", 0.5)) == 1


@pytest.mark.parametrize("name", ["Chez Amélie", "iHOP", "Жар-птица", "Okonkwo's"])
def test_an_unknown_word_is_one_pointer_that_is_spelt_as_it_came(name):
    network, text = run_of("tuned").network, f"{name} soup was great ({name}), £5."
    (tokens, spans), pointers = network.template(text, []), network.pointers
    written = pointers.target(text, spans)
    assert list(spans.values()) == [name, "5"] and tokens.count(min(spans)) == written.count(min(spans)) == 2
    assert pointers.render(spans, written) == text


def test_words_past_the_last_pointer_are_spelt():
    network, text = run_of("tuned").network, ", ".join(f"Zed{at}" for at in range(20))
    spans = network.template(text, []).spans
    assert len(spans) == 16 and network.pointers.render(spans, network.pointers.target(text, spans)) == text


def test_a_request_for_the_small_vae_gets_it_with_its_own_defaults():
    spec = VaeSpec(name="a", examples=TEXTS, from_scratch=True)
    assert (spec.decoder, spec.batch_size, spec.steps, spec.bow_weight, spec.free_bits) == (None, 128, 300, 0.3, 0.125)


def test_a_field_that_is_set_to_its_default_changes_nothing():
    usual = VaeSpec(name="a", examples=TEXTS, seed=0).model_dump()
    documented = {
        name: field["default"]
        for name, field in VaeSpec.model_json_schema()["properties"].items()
        if "default" in field
    }
    for fields in (*({name: value} for name, value in (*usual.items(), *documented.items())), documented):
        assert VaeSpec(**{"name": "a", "examples": TEXTS, "seed": 0} | fields).model_dump() == usual, fields
    assert VaeSpec(name="a", examples=TEXTS, learning_rate=0.003, latent_size=8).decoder == DEFAULT_DECODER


def test_the_saved_spec_of_a_small_vae_that_lacks_from_scratch_is_warned_of():
    small = VaeSpec(name="a", examples=TEXTS, from_scratch=True).model_dump()
    (warning,) = VaeSpec(**small | {"from_scratch": None}).warnings()
    assert "kl_annealing, encoder_steps, bow_weight" in warning and "set from_scratch" in warning
    for spec in (small, VaeSpec(name="a", examples=TEXTS).model_dump(), {"name": "a", "examples": TEXTS}):
        assert not list(VaeSpec(**spec).warnings())
