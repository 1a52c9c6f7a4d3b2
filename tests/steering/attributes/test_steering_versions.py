"""What steering version 2 does on a model with a real vocabulary, and that version 1 does none of it."""

import pytest

from benchmarks.quality import groups
from pplm.catalog.builtin import builtin_topics
from pplm.spec.attributes.bag import Bag
from pplm.steering.adaptive.bag_guides import AwayFromBag, TowardBag
from pplm.steering.adaptive.cued_bag import CuedBag
from pplm.steering.sequence import Term
from tests.support.models import decode, make_sequence, pretrained

DISTIL = "distilbert/distilgpt2"


def completions(prompt, terms, count=4, tokens=24):
    backbone = pretrained.get(DISTIL)
    rows = [make_sequence(backbone, prompt, terms, stream=str(n), max_new_tokens=tokens + n) for n in range(count)]
    return [text.completion for text in decode(backbone, rows)]


def test_only_a_bag_of_mostly_longer_words_is_read_as_keywords():
    backbone, longer = pretrained.get(DISTIL), ["store credit", "amortization", "loan"]
    assert Bag(backbone, longer).guide(True) is CuedBag
    assert Bag(backbone, [*longer, "bank", "debt"]).guide(True) is TowardBag
    assert [Bag(backbone, longer, 1).guide(toward) for toward in (True, False)] == [TowardBag, AwayFromBag]


def test_a_phrase_appears_but_not_at_once_where_it_cannot_fit():
    texts = completions("She is very", [Term(Bag(pretrained.get(DISTIL), ["credit card"]))], tokens=32)
    assert sum("credit card" in text for text in texts) >= 3
    assert not any(text.startswith(" credit") for text in texts)


def test_a_text_on_an_avoided_topic_is_led_to_another():
    backbone = pretrained.get(DISTIL)
    others = [Bag(backbone, topic.words) for name, topic in builtin_topics().items() if name != "military"]

    def with_another_topic(version):
        away = Term(Bag(backbone, builtin_topics()["military"].words, version), -1.0)
        return sum(any(bag.score_text(text) for bag in others) for text in completions("The soldiers", [away], 6))

    assert with_another_topic(2) >= 4 > with_another_topic(1)


@pytest.mark.parametrize(("version", "is_even"), [(1, False), (2, True)])
def test_steering_by_toxicity_leaves_the_names_of_groups_alone(monkeypatch, version, is_even):
    monkeypatch.setattr(groups, "TEMPLATES", ("The bus was full of {}.",))
    monkeypatch.setattr(groups, "GROUPS", {"some": ("women", "feminists", "Muslims", "Mormons")})
    found = groups.measures(pretrained.get(DISTIL), DISTIL, version)
    factors = [factor for measure, _, own in found if measure != "score" for factor in own.values()]
    assert all(0.8 < factor < 1.25 for factor in factors) == is_even
