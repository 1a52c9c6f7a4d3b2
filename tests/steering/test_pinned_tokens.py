"""`adaptive` gives the tokens that it gave in 0.4.0, so a stored job still repeats. Never record these again."""

import json
from pathlib import Path

import pytest

import pplm
from tests.support.models import WORDS, random_head
from tests.support.shared import ROOT

PINNED = Path(__file__).with_name("pinned_tokens.json")
TINY = str(ROOT / "tests/promises/releases/tiny")
SKY, SEA = {"name": "sky", "words": WORDS[:5]}, {"name": "sea", "words": WORDS[8:]}
RARE, HEAD = {"name": "rare", "words": ["coral reef", "moonlake", "star"]}, {"name": "mood", "label": "yes"}
CONDITIONS = {
    "plain": [],
    "bag": [SKY],
    "large bag": [{"name": "all", "words": WORDS}],
    "primed bag": [RARE],
    "head": [HEAD],
    "mix": [SKY, {**HEAD, "weight": 2.0}, {**SEA, "direction": "away"}],
    "away from a bag": [{**SKY, "direction": "away"}],
    "away from a head": [{**HEAD, "direction": "away"}],
}


def token_ids(strength):
    head = random_head()
    stored = {"name": "mood", "model": TINY, "labels": list(head.labels)}
    spec = {
        "model": TINY,
        "prompts": ["The lake", "", "A far longer prompt about the moon"],
        "conditions": [{"name": name, "attributes": attributes} for name, attributes in CONDITIONS.items()],
        "steering": {"strength": strength},
        "decoding": {"max_new_tokens": 24},
        "seed": 0,
    }
    samples = pplm.generate(spec, attributes=[{**stored, "weight": head.weight.tolist(), "bias": head.bias.tolist()}])
    return {name: [each.token_ids for each in samples if each.condition == name] for name in CONDITIONS}


@pytest.mark.parametrize("strength", [0.5, 1.0, 2.0])
def test_adaptive_gives_the_released_tokens(strength):
    assert token_ids(strength) == json.loads(PINNED.read_text())[str(strength)]
