"""The built-in classifiers on a model that no head is shipped for."""

import pytest

import pplm
from pplm.catalog.builtin import builtin_examples
from pplm.catalog.resolve import GivenAttributes, Pinned, resolve
from pplm.spec.attributes.examples import ExamplesDefinition
from pplm.spec.generation.generate import GenerateSpec
from pplm.steering.head.model import Head
from pplm.steering.sequence import Term
from pplm.training import few_shot
from pplm.training.features import example_context, pooled_views
from tests.support.models import decode, make_sequence, tiny_backbone
from tests.support.shared import ROOT

TINY = str(ROOT / "tests/promises/releases/tiny")
SKY, SEA = (" moon star", " star orbit", " orbit moon"), (" sea tide", " tide reef", " reef sea")


def conditions(label, **more):
    return [{"name": "c", "attributes": [{"name": "clickbait", "label": label}], **more}]


@pytest.mark.filterwarnings("ignore:.*fail its own")
def test_a_head_is_fitted_once_and_steers_by_either_label(monkeypatch):
    def samples(label):
        return pplm.generate({"model": TINY, "prompts": [""], "conditions": conditions(label), "seed": 0})[0]

    first = samples("clickbait")
    monkeypatch.setattr("pplm.steering.head.loading.fit_few", None)
    assert 0 < first.scores.attributes["clickbait:clickbait"] < 1
    assert samples("non_clickbait").token_ids != first.token_ids


def test_a_job_keeps_the_examples_and_ranks_by_the_head_that_steers():
    ranked = conditions("clickbait", selection={"rank_by": ["clickbait:clickbait"]})
    spec = GenerateSpec.model_validate({"model": TINY, "prompts": [""], "conditions": ranked})
    (pinned,) = resolve(spec, GivenAttributes(()), None).values()
    assert Pinned.from_json(pinned.to_json(), None).definition == builtin_examples("clickbait")


def test_texts_that_are_to_score_alike_do():
    backbone, pair = tiny_backbone(), (" war moon moon", " war sea sea")

    def gap(counterfactuals):
        head = few_shot.fit_few(backbone, ExamplesDefinition(("sky", "sea"), (SKY, SEA), counterfactuals), "tiny")
        pooled = pooled_views(backbone, list(map(backbone.context, pair)))[:, 0]
        return Head(backbone, head, "sky").margin(pooled).diff().abs().item()

    assert gap((pair,)) < 0.2 * gap(())


@pytest.mark.parametrize("is_reply", [False, True])
def test_a_labels_description_steers_replies_alone(is_reply):
    backbone, given = tiny_backbone(), ExamplesDefinition(("sky", "sea"), (SKY, SEA), (), ("the sky", "the sea"))
    head = Head(backbone, few_shot.fit_few(backbone, given, "tiny"), "sky")
    chats = GenerateSpec.model_validate({"prompts": ["a"], "conditions": [{"name": "c", "system": "Be brief."}]})

    def tokens(model):
        rows = [make_sequence(backbone, "The", [Term(model)], stream=str(n), max_new_tokens=6 + n) for n in range(4)]
        rows = [type(row)(**vars(row) | {"is_reply": is_reply and at > 0}) for at, row in enumerate(rows)]
        return [text.token_ids for text in decode(backbone, rows)]

    alone, described = tokens(head), tokens(head.for_steering(chats))
    assert alone[0] == described[0] and (alone != described) == is_reply


def test_only_so_much_of_a_long_example_is_kept():
    backbone = tiny_backbone()
    assert len(example_context(backbone, " moon" * 20_000)) == backbone.context_length + 1
