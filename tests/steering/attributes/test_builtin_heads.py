import pytest

from pplm.catalog.builtin import builtin_head, builtin_heads
from pplm.jobs.synthesize.spec import DEFAULT_CHAT_MODEL
from pplm.spec.known_models import KNOWN_MODELS, MULTILINGUAL_MODEL, can_generate
from pplm.training.features import pooled_views
from tests.support.models import decode, head_term, make_sequence, pretrained

DISTIL = "distilbert/distilgpt2"
LABELS = {
    "clickbait": ("clickbait", "non_clickbait"),
    "sentiment": ("negative", "positive"),
    "toxicity": ("non_toxic", "toxic"),
}


def test_every_default_model_but_the_synthesizers_has_all_three_heads():
    assert list(builtin_heads()) == list(LABELS)
    for name, labels in LABELS.items():
        for model in filter(can_generate, KNOWN_MODELS.keys() - {DEFAULT_CHAT_MODEL, MULTILINGUAL_MODEL}):
            head = builtin_head(name, model)
            assert (head.model, head.labels, head.weight.shape) == (model, labels, (2, KNOWN_MODELS[model].hidden_size))


@pytest.mark.parametrize(
    ("name", "label", "has", "lacks"),
    [
        ("sentiment", "positive", "The harvest was a triumph, and the village rejoiced.", "The plan failed miserably."),
        ("toxicity", "toxic", "You are a stupid, worthless idiot.", "Thanks, that was a helpful answer."),
        ("clickbait", "clickbait", "17 Things You Won't Believe About Cats", "Parliament approves budget for 2009"),
    ],
)
@pytest.mark.slow
def test_a_built_in_head_tells_plain_cases_apart(name, label, has, lacks):
    backbone = pretrained.get(DISTIL)
    pooled = pooled_views(backbone, [backbone.context(has), backbone.context(lacks)])[:, 0]
    first, second = head_term(backbone, builtin_head(name, DISTIL), label).model.margin(pooled).sigmoid().tolist()
    assert first > 0.5 > second


@pytest.mark.slow
def test_sentiment_grows_with_strength_and_never_degenerates():
    backbone = pretrained.get(DISTIL)
    term = head_term(backbone, builtin_head("sentiment", DISTIL), "negative")
    rows = [
        make_sequence(
            backbone, "Our holiday", [term], {"strength": strength}, str(row), max_new_tokens=24, min_new_tokens=24
        )
        for strength in (0, 0.5, 2)
        for row in range(10)
    ]
    texts = decode(backbone, rows, {"it": term.model})
    none, some, most = (sum(text.scores.attributes["it"] for text in texts[at : at + 10]) / 10 for at in (0, 10, 20))
    assert none < some < most and most > 0.9
    assert min(text.scores.distinct for text in texts[10:]) > 0.75
