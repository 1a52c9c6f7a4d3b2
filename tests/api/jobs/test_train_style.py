"""A style, from its texts to steering by it. The people here are made up."""

import re
from base64 import b64encode
from random import Random

import pytest

import pplm
from pplm.jobs.train_style import pipeline
from pplm.privacy import recognizer
from pplm.privacy.details import Detail
from pplm.spec.attributes.style import StyleDefinition
from tests.support.models import WORDS

SKY = WORDS[:3]
TEXTS = ["".join(f" {word}" for word in Random(at).choices(SKY, k=10)) for at in range(200)]


def trained(stack, **spec):
    spec = {"name": "sky", "model": stack.model, "texts": TEXTS, "mask": False} | spec
    answer = stack.http.post("/v1/jobs", json={"kind": "train_style", "spec": spec})
    stack.work()
    return stack.job(answer.json["id"]) if "id" in answer.json else answer.json


def steering(stack, **conditions):
    named = [{"name": name, "attributes": own} for name, own in conditions.items()]
    asked = {"prompts": ["The", ""], "samples_per_prompt": 48, "seed": 0, "decoding": {"max_new_tokens": 8}}
    return asked | {"model": stack.model, "conditions": named}


def share(samples, condition, words):
    return sum(word in each.completion for each in samples if each.condition == condition for word in words)


@pytest.mark.slow
def test_a_style_is_stored_in_versions_and_its_export_steers_alone_mixed_or_away(stack):
    result = trained(stack)["result"]
    assert (result["attribute"], result["version"], result["texts"] + result["held_out"]) == ("sky", 1, len(set(TEXTS)))
    assert result["perplexity"] < result["plain_perplexity"] / 2
    assert trained(stack, seed=1)["result"]["version"] == 2
    exported = stack.http.get("/v1/attributes/sky/export?version=1").json
    stored = stack.http.post("/v1/attributes", json=exported | {"name": "copy"}).json
    assert (stored["kind"], stored["model"]) == ("style", stack.model)

    style, away = {"name": "sky"}, {"name": "sky", "direction": "away"}
    spec = steering(stack, plain=[], styled=[style], mixed=[style, {"words": ["tank"]}], away=[away])
    samples = pplm.generate(spec, attributes=[exported], device="cpu")
    assert share(samples, "styled", SKY) > share(samples, "plain", SKY) + 10
    assert share(samples, "mixed", SKY) > share(samples, "plain", SKY) >= share(samples, "away", SKY)
    assert share(samples, "mixed", ["tank"]) > share(samples, "styled", ["tank"])
    scores = {
        name: [s.scores.attributes["sky"] for s in samples if s.condition == name] for name in ("plain", "styled")
    }
    assert sum(scores["styled"]) > sum(scores["plain"]) + 5


def test_the_model_reads_no_personal_detail(stack, monkeypatch):
    def recognize(texts, _):
        return [[Detail(*each.span(), "name") for each in re.finditer("Ada Quillfeather", text)] for text in texts]

    def fit(backbone, pairs, check):
        read.extend(backbone.decode(tokens) for _, tokens in pairs)
        return fit_cache(backbone, pairs, check)

    read, fit_cache = [], pipeline.fit_cache
    monkeypatch.setattr(recognizer, "recognize", recognize)
    monkeypatch.setattr(pipeline, "fit_cache", fit)
    texts = ["Ada Quillfeather", *(f"{word} QUILLFEATHER 0161 496 0754" for word in WORDS[:4])]
    assert trained(stack, texts=texts, mask=True)["result"]["masked"] == 9
    assert len(read) == 4 and not re.search("(?i)quillfeather|496 0754", "".join(read))


def test_a_style_is_refused_with_another_model_other_weights_or_the_original_method(stack):
    trained(stack, texts=TEXTS[:5])
    spec = steering(stack, styled=[{"name": "sky"}])
    ranked = spec | {"conditions": [{"name": "a", "selection": {"rank_by": [{"name": "sky"}]}}]}
    for changed, words in (
        (spec | {"model": "gpt2"}, '"train_style"'),
        (ranked | {"model": "gpt2"}, "is a style for"),
        (spec | {"steering": {"method": "original"}}, 'Use "adaptive"'),
    ):
        with pytest.raises(pplm.InvalidInput, match=words):
            pplm.generate(changed, attributes=[stack.http.get("/v1/attributes/sky/export").json])
    style = StyleDefinition.from_fields(stack.http.get("/v1/attributes/sky/export").json)
    other = StyleDefinition(style.model, None, "0" * 40, style.delta)
    with pytest.raises(pplm.InvalidInput, match="fitted to other weights"):
        pplm.generate(spec, attributes=[{"name": "sky", **other.to_fields()}], device="cpu")


@pytest.mark.parametrize("style", ["not base64!", b64encode(b"no tensors").decode(), ""])
def test_a_damaged_export_is_refused(stack, style):
    answer = stack.http.post("/v1/attributes", json={"name": "sky", "style": style})
    assert answer.status_code == 422 and "Export the style again" in answer.text


def test_too_few_texts_are_refused(stack):
    assert "too few different texts" in str(trained(stack, texts=["a", "A", "b"]))
