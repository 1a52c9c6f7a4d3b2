"""A kind of attribute is a definition, a model and a guide. This file is one, and its fixture registers it."""

from dataclasses import dataclass

import pytest
import torch
from pydantic import Field

from pplm.spec.attributes.base import Definition
from pplm.spec.attributes.references import KINDS
from pplm.spec.fields import Request
from pplm.steering.attribute import AttributeModel
from pplm.steering.guides.base import Guide
from pplm.steering.kinds import GUIDES, LOADERS
from tests.support.stack import job_body


class LetterFields(Request):
    letter: str = Field(pattern="^[a-z]$")


@dataclass(frozen=True)
class LetterDefinition(Definition):
    kind, noun, Fields = "letter", "a favourite letter", LetterFields

    letter: str


class Letter(AttributeModel):
    def __init__(self, backbone, letter):
        super().__init__(backbone)
        self.letter = letter

    def score(self, texts):
        return [text.count(self.letter) / max(len(text), 1) for text in texts.completions]


class LetterGuide(Guide):
    per_sequence = ("tokens",)

    def __init__(self, group, models, amount, toward):
        super().__init__(group, models, amount, toward)
        self.tokens = torch.tensor(group.backbone.encode([model.letter for model in models]))

    def bonuses(self, plain):
        yield self.tokens, 20 * self.sign[:, None]


@pytest.fixture
def stack(make_stack, monkeypatch):
    monkeypatch.setitem(KINDS, "letter", LetterDefinition)
    monkeypatch.setitem(LOADERS, "letter", lambda definition, job: Letter(job.backbone, definition.letter))
    monkeypatch.setitem(GUIDES, Letter, lambda model, toward: [LetterGuide])
    return make_stack()


def test_it_is_stored_shown_pinned_steered_by_and_scored(stack):
    stored = stack.http.post("/v1/attributes", json={"name": "zed", "letter": "z"}).json
    assert (stored["kind"], stored["letter"], stored["version"]) == ("letter", "z", 1)
    conditions = [
        {"name": "plain"},
        {"name": "stored", "attributes": [{"name": "zed"}]},
        {"name": "inline", "attributes": [{"name": "cue", "letter": "q"}, {"words": ["moon"], "weight": 0.01}]},
    ]
    job = stack.run(conditions=conditions, prompts=["A"])
    plain, zed, cue = (sample["scores"]["attributes"] for sample in stack.samples(job))
    assert min(zed["zed"], cue["cue"]) > 0.5 > max(plain["zed"], plain["cue"], zed["cue"])
    assert stack.job(job)["resolved"]["attributes"]["zed"]["version"] == 1


@pytest.mark.parametrize(
    ("attribute", "method", "field", "words"),
    [
        ({"letter": "no"}, "adaptive", ".letter", "pattern"),
        ({"leter": "n"}, "adaptive", ".leter", 'Did you mean "letter"'),
        ({"letter": "n", "words": ["a"]}, "adaptive", ".letter", "belongs to a favourite letter"),
        ({"letter": "n"}, "original", "", 'which the method "original" cannot steer by'),
    ],
)
def test_its_bad_input_is_refused_like_any_other(stack, attribute, method, field, words):
    body = job_body(stack.model, conditions=[{"name": "c", "attributes": [attribute]}], steering={"method": method})
    problem = stack.http.post("/v1/jobs", json=body).json
    assert [error["field"] for error in problem["errors"]] == [f"spec.conditions[0].attributes[0]{field}"]
    assert words in problem["detail"]
