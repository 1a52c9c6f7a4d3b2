"""`original` against recorded greedy outputs on pretrained models: the published script's, and the one-row loop's."""

import json
from pathlib import Path

import pytest
from safetensors.numpy import load_file

from pplm.spec.attributes.head import HeadDefinition
from tests.support.models import bag_term, decode, decode_watched, head_term, make_sequence, pretrained, random_head
from tests.support.shared import SHARED, shared_json

OWN_CASES = Path(__file__).with_name("own_cases.json")
pytestmark = pytest.mark.slow


def case_head(head):
    if "seed" in head:
        return random_head(head["seed"], tuple(head["labels"]), 768)
    tensors = load_file(SHARED / "reference" / head["file"])
    return HeadDefinition("", tuple(head["labels"]), tensors["weight"], tensors["bias"])


def case_row(backbone, case, steered=True):
    steering = dict(case["settings"], method="original")
    decoding = {name: steering.pop(name) for name in ("temperature", "top_k")}
    terms = [bag_term(backbone, words) for words in case["bags"]]
    if case["head"]:
        terms.append(head_term(backbone, case_head(case["head"]), case["head"]["label"]))
    decoding.update(max_new_tokens=steering.pop("length"), greedy=True, stop_at_eos=False)
    return make_sequence(backbone, case["prompt"], terms if steered else [], steering, **decoding)


def assert_matches(case, text, steps):
    assert text.token_ids == case["token_ids"], case["name"]
    assert text.completion == case["completion"]
    for expected, actual in zip(case["top5"], steps, strict=False):
        for token, probability in expected:
            assert actual[token] == pytest.approx(probability, abs=5e-4), case["name"]


@pytest.fixture(params=["own-distilbert/distilgpt2", "script-distilbert/distilgpt2", "script-openai-community/gpt2"])
def cases(request):
    source, model = request.param.split("-", 1)
    recorded = json.loads(OWN_CASES.read_text()) if source == "own" else shared_json("reference/original_cases.json")
    return pretrained.get(model), [case for case in recorded["cases"] if case["model"] == model]


@pytest.mark.parametrize("cases", ["own-distilbert/distilgpt2"], indirect=True)
def test_every_third_case_is_reproduced_alone(cases):
    backbone, recorded = cases
    for case in recorded[::3]:
        assert_matches(case, *decode_watched(backbone, [case_row(backbone, case)])[0])


def test_every_case_is_reproduced_in_one_batch_with_other_rows(cases):
    backbone, recorded = cases
    assert recorded
    assert [case_row(backbone, case).context for case in recorded] == [case["context_ids"] for case in recorded]
    others = [
        make_sequence(backbone, "A much longer prompt, which pads all of the others on the left by a good way, was"),
        make_sequence(backbone, "", [bag_term(backbone, ["moon", "coral reef"])], max_new_tokens=20),
        make_sequence(backbone, "Short", max_new_tokens=1),
    ]
    results = decode_watched(backbone, others + [case_row(backbone, case) for case in recorded])
    for case, result in zip(recorded, results[len(others) :], strict=True):
        assert_matches(case, *result)


def test_a_row_with_no_attributes_gives_the_unsteered_text(cases):
    backbone, recorded = cases
    texts = decode(backbone, [case_row(backbone, case, steered=False) for case in recorded])
    assert [text.token_ids for text in texts] == [case["unsteered_token_ids"] for case in recorded]
