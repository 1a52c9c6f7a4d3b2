import copy
import json
import random

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from tokenizers.models import BPE

from pplm.jobs.train_classifier.fitting import measure, train
from pplm.jobs.train_classifier.spec import ClassifierSpec
from pplm.jobs.train_classifier.splits import hold_out
from pplm.models.pretrained.causal import CausalBackbone
from pplm.spec.attributes.head import HeadDefinition
from pplm.text.words import dedup_key
from pplm.training.features import VIEWS, pooled_views
from tests.support.models import (
    bag_term,
    decode,
    head_term,
    make_sequence,
    pretrained,
    random_head,
    stock_model,
    tiny_backbone,
    tiny_tokenizer,
    word_examples,
)
from tests.support.shared import ROOT, shared_text


def trained(examples, backbone=None, **spec):
    return train(backbone or tiny_backbone(), ClassifierSpec(name="n", examples=examples, seed=0, **spec))


def test_a_head_learns_three_labels_and_is_the_same_for_the_same_seed():
    first, second = trained(word_examples()), trained(word_examples())
    assert first.head.labels == ("sea", "sky", "war")
    assert first.metrics["accuracy"] > 0.8
    assert first.metrics["examples"] == {"train": 144, "held_out": 36}
    assert list(map(sum, first.metrics["confusion_matrix"])) == [12, 12, 12]
    assert (first.head.to_bytes(), first.warnings) == (second.head.to_bytes(), [])


def test_a_few_examples_are_enough_to_find_the_words_of_a_label_and_steer_by_it():
    backbone = pretrained.get("distilbert/distilgpt2")
    examples = json.loads((ROOT / "examples/train.json").read_text())["spec"]["examples"]
    head = HeadDefinition.from_bytes(trained(examples, backbone).head.to_bytes())
    terms = [head_term(backbone, head, label) for label in head.labels]
    rows = [
        make_sequence(backbone, "Hello,", [term], stream=str(row), max_new_tokens=24)
        for term in terms
        for row in range(24)
    ]
    texts = decode(backbone, rows, {label: term.model for label, term in zip(head.labels, terms, strict=True)})
    for at, word in enumerate([" invoice", " shipment", " password"]):
        scores = backbone.vocabulary.raised_by(terms[at].model.cue)
        assert word in backbone.decode(backbone.vocabulary.tokens[scores.topk(20).indices].tolist())
        assert sum(text.scores.attributes[head.labels[at]] for text in texts[24 * at : 24 * at + 24]) / 24 > 0.65


@pytest.mark.filterwarnings("error")
def test_a_tokenizer_with_no_word_tokens_still_trains_and_steers():
    letters = copy.deepcopy(tiny_tokenizer())
    letters.backend_tokenizer.model = BPE({token: at for token, at in letters.get_vocab().items() if at <= 256}, [])
    backbone = CausalBackbone(copy.deepcopy(stock_model()), letters, "letters")
    heads = [trained(word_examples()[::6], backbone).head, random_head(labels=("sky", "sea"))]
    terms = [bag_term(backbone, ["moon"]), *(head_term(backbone, head, "sky") for head in heads)]
    (text,) = decode(backbone, [make_sequence(backbone, terms=terms, max_new_tokens=40, min_new_tokens=40)])
    assert len(backbone.vocabulary.tokens) == 0 and " moon" in text.completion


def test_views_are_the_mean_hidden_states_of_a_text_and_its_beginnings():
    backbone = tiny_backbone()
    contexts = [backbone.context(text) for text in (" moon" * 4 + " war" * 4, "A", " sea tide")]
    pooled = pooled_views(backbone, contexts)
    for row, counts in enumerate([(9, 7, 5, 3), (2, 2, 2, 2), (3, 3, 2, 2)]):
        hidden = stock_model().base_model(torch.tensor([contexts[row]])).last_hidden_state[0]
        expected = torch.stack([hidden[:count].mean(0) for count in counts])
        torch.testing.assert_close(pooled[row], expected, atol=1e-4, rtol=0)


def test_a_sample_is_scored_as_its_text_would_be_in_training():
    backbone = tiny_backbone()
    term = head_term(backbone, trained(word_examples()).head, "sky")
    row = make_sequence(backbone, min_new_tokens=8)
    (text,) = decode(backbone, [row], {"it": term.model})
    pooled = pooled_views(backbone, [[*row.context, *text.token_ids]])[:, VIEWS.index(1)]
    assert text.scores.attributes["it"] == pytest.approx(term.model.margin(pooled).sigmoid().item(), abs=1e-4)


def test_metrics_follow_their_definitions():
    metrics = measure(torch.tensor([0, 0, 0, 1, 1, 2]), torch.tensor([0, 0, 1, 1, 0, 0]), "abc")
    assert metrics["confusion_matrix"] == [[2, 1, 0], [1, 1, 0], [1, 0, 0]]
    assert (metrics["accuracy"], metrics["f1"]) == pytest.approx((0.5, (4 / 7 + 1 / 2 + 0) / 3))
    assert metrics["per_label"]["a"] == pytest.approx({"precision": 0.5, "recall": 2 / 3, "f1": 4 / 7, "support": 3})


@given(
    st.lists(st.tuples(st.integers(0, 30), st.sampled_from(["{}", "{}!", " {} "]), st.sampled_from("abc"))),
    st.integers(),
)
def test_no_text_is_on_both_sides_of_a_split_whatever_the_order(rows, seed):
    texts = [
        form.format(f"Text {number}" if at % 2 else f"TEXT  {number}") for at, (number, form, _) in enumerate(rows)
    ]
    labels = [label for *_, label in rows]
    held = hold_out(texts, labels, 0.2, seed)
    sides = [{number for (number, *_), out in zip(rows, held, strict=True) if out == side} for side in (True, False)]
    assert not sides[0] & sides[1]
    assert hold_out(texts[::-1], labels[::-1], 0.2, seed) == held[::-1]


def test_texts_of_signs_alone_are_not_all_one_text():
    assert len({dedup_key(text) for text in ("🙂", "🙁", " 🙂 ")}) == 2


def test_class_weights_decide_how_often_a_rare_label_is_called():
    draw = random.Random(0)
    noise = [{"text": f"{draw.random():.5f}", "label": "rare" if at % 10 == 0 else "usual"} for at in range(300)]
    called = [
        sum(row[0] for row in trained(noise, class_weights=weights).metrics["confusion_matrix"])
        for weights in ("none", "balanced", {"rare": 1000})
    ]
    assert called[0] == 0 < called[1] < called[2]


def test_the_smallest_data_set_trains_and_doubtful_examples_are_named():
    rows = [("moon " * 200, "Sky"), ("star", "Sky"), ("Star!", "sky"), ("orbit", "sky"), ("sea", "sky")]
    result = trained([{"text": text, "label": label} for text, label in rows])
    assert result.head.weight.shape == (2, 32) and torch.tensor(result.head.weight).isfinite().all()
    long, conflict, case, few = result.warnings
    assert "spec.examples[0]" in long and "first 127 tokens" in long
    assert conflict.startswith("2 examples") and '"Sky" and "sky"' in case and "rough" in few


def test_a_pretrained_model_learns_the_sentiment_of_real_reviews():
    rows = [json.loads(line) for line in shared_text("data/sentiment_uci.jsonl").split("\n") if line][::5]
    examples = [{"text": row["text"], "label": row["label"]} for row in rows]
    assert trained(examples, pretrained.get("distilbert/distilgpt2")).metrics["accuracy"] > 0.75
