"""A kind of attribute is one file and one registry line. This file is one such kind, and its fixture is the line."""

from dataclasses import dataclass

import pytest
from pydantic import Field

from pplm.spec.attributes.base import AttributeModel, Definition
from pplm.spec.attributes.references import KINDS
from pplm.spec.fields import Request
from tests.support.stack import job_body


class LetterFields(Request):
    letter: str = Field(pattern="^[a-z]$")


@dataclass(frozen=True)
class LetterDefinition(Definition):
    kind, noun, Fields = "letter", "a favourite letter", LetterFields

    letter: str

    def load(self, job):
        return Letter(job.backbone, self.letter)


class Letter(AttributeModel):
    def __init__(self, backbone, letter):
        super().__init__(backbone)
        self.letter = letter

    def score(self, texts):
        return [text.count(self.letter) / max(len(text), 1) for text in texts.completions]

    def token_bias(self):
        spellings = (self.backbone.decode([token]) for token in range(self.backbone.vocabulary_size))
        return self.tensor([20.0 * (spelling == self.letter) for spelling in spellings])


@pytest.fixture
def stack(make_stack, monkeypatch):
    monkeypatch.setitem(KINDS, "letter", f"{__name__}:LetterDefinition")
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
