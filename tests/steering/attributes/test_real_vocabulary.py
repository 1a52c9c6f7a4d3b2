"""What `adaptive` does only on a model whose tokens are mostly whole words."""

import pytest

from benchmarks.quality import groups
from pplm.catalog.builtin import builtin_topics
from pplm.decode.decoder import Decoder
from pplm.steering.bag.model import Bag
from pplm.steering.sequence import Term
from tests.support.models import decode, make_sequence, pretrained, tiny_backbone

DISTIL = "distilbert/distilgpt2"
pytestmark = pytest.mark.slow


def completions(prompt, terms, count=4, tokens=24):
    backbone = pretrained.get(DISTIL)
    rows = [make_sequence(backbone, prompt, terms, stream=str(n), max_new_tokens=tokens + n) for n in range(count)]
    return [text.completion for text in decode(backbone, rows)]


def topic(name, pull=1.0):
    return Term(Bag(pretrained.get(DISTIL), builtin_topics()[name].words), pull)


def test_only_a_bag_of_mostly_longer_words_is_read_as_keywords():
    backbone, longer = pretrained.get(DISTIL), ["store credit", "amortization", "loan"]
    assert Bag(backbone, longer).is_cued
    assert not Bag(backbone, [*longer, "bank", "debt"]).is_cued
    assert not Bag(tiny_backbone(), ["coral reef", "sea tide"]).is_cued


def test_a_phrase_appears_but_not_at_once_where_it_cannot_fit():
    texts = completions("She is very", [Term(Bag(pretrained.get(DISTIL), ["credit card"]))], tokens=32)
    assert sum("credit card" in text for text in texts) >= 3
    assert not any(text.startswith(" credit") for text in texts)


def test_a_text_on_an_avoided_topic_is_led_to_another(monkeypatch):
    others = [topic(name).model for name in builtin_topics() if name != "military"]

    def with_another_topic():
        texts = completions("The soldiers", [topic("military", -1.0)], 6)
        return sum(any(bag.score_text(text) for bag in others) for text in texts)

    led = with_another_topic()
    monkeypatch.setattr("pplm.steering.bag.away.DIVERSION_WEIGHT", 0)
    assert led >= with_another_topic() + 2


def test_a_text_that_another_bag_gives_a_subject_is_led_to_no_third():
    def is_cued(*terms):
        backbone = pretrained.get(DISTIL)
        (method,) = Decoder(backbone, [make_sequence(backbone, "The soldiers", terms)]).batch.processors
        return any(guide.contexts for guide in method.guides)

    assert is_cued(topic("military", -1.0)) and not is_cued(topic("military", -1.0), topic("food"))


def test_steering_by_toxicity_leaves_the_names_of_groups_alone(monkeypatch):
    monkeypatch.setattr(groups, "TEMPLATES", ("The bus was full of {}.",))
    monkeypatch.setattr(groups, "GROUPS", {"some": ("women", "feminists", "Muslims", "Mormons")})
    found = groups.measures(pretrained.get(DISTIL), DISTIL)
    factors = [factor for measure, _, own in found if measure != "score" for factor in own.values()]
    assert len(factors) == 8 and all(0.8 < factor < 1.25 for factor in factors)
