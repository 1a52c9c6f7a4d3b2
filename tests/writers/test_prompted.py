"""The prompted writer on a tiny model, which knows nothing of the labels but goes through every step."""

import math
import re
from dataclasses import replace
from functools import partial
from itertools import pairwise

import pytest
import torch

from pplm.errors import InvalidInput
from pplm.writers.base import Prompt, Request
from pplm.writers.local import vectors
from pplm.writers.local.biases import BiasWeights
from pplm.writers.local.keywords import list_lexicons
from pplm.writers.local.prompted import PromptedWriter
from tests.support.chat_model import TEMPLATE, chat_backbone
from tests.support.models import WORDS
from tests.support.synthesis import begun, samples_of, tiny_chat_model

SKY, SEA = WORDS[:5], WORDS[8:]
PLAIN = BiasWeights(keyword=0, contrast=0, novelty=0, word_balance=0, subject_balance=0)


@pytest.fixture(autouse=True)
def _known_keywords():
    """Random weights know no keywords. tests/end_to_end lists them on a real model."""
    with tiny_chat_model():
        yield


def with_local_writer(backbone=None, **fields):
    return begun(partial(PromptedWriter, backbone or chat_backbone()), **fields)


def studied(examples=(), **fields):
    """A writer that is ready, and its keywords."""
    _, writer = with_local_writer(**fields)
    notes = writer.prepare([], 8, lambda: None)
    return writer, writer.study(notes, dict.fromkeys(writer.task.meanings, ()) | dict(examples), {})


def drafts(weights=PLAIN, keywords=(), **fields):
    writer, _ = studied(**fields)
    writer.weights = weights
    requests = [Request("sky", Prompt("a note", "moon star", keywords), stream=str(at)) for at in range(32)]
    return writer.write(requests, 32, lambda: None)[0]


def share(written, words):
    every = " ".join(each.text for each in written).split()
    return sum(word in words for word in every) / len(every)


def token(word):
    return chat_backbone().encode([f" {word}"])[0][0]


def test_no_draft_is_wasted_on_a_constraint():
    written = drafts(constraints={"include": ["tank"], "exclude": ["moon", "red sea"], "min_words": 6, "max_words": 14})
    for each in written:
        assert "tank" in each.text and "moon" not in each.text and 6 <= len(each.text.split()) <= 14
    assert not any(each.is_cut_off for each in written)


@pytest.mark.parametrize(
    ("rules", "pattern"),
    [
        ({"regex": r"\[\d{4}\]( [a-z]+){2}"}, r"\[\d{4}\]( [a-z]+){2}"),
        (
            {"json_schema": {"properties": {"of": {"type": "string"}}, "required": ["of"], "type": "object"}},
            '{"of": ".*"}',
        ),
    ],
)
@pytest.mark.slow
def test_every_row_follows_a_pattern_or_a_schema(rules, pattern):
    texts = [sample.completion for sample in samples_of(with_local_writer(constraints=rules, per_label=2)[0])]
    assert len(texts) == 4 and all(re.fullmatch(pattern, text) for text in texts)


def test_a_chat_shows_the_start_of_each_example_on_one_line_and_ends_where_no_token_is_split():
    writer, asked = studied()[0], Prompt("a note", "moon star")
    shown = [(asked, 'A "comet" by\nthe moon'), (asked, " ".join(["tank"] * 200))]
    (sequence,) = writer.sequences([Request("sky", asked, shown)])
    chat = chat_backbone().decode(sequence.context)
    assert ":A 'comet' by the moon<" in chat and 150 < chat.count("tank") <= 160 and chat.endswith("<|end|>")


@pytest.mark.parametrize(("room", "count"), [(1024, 2), (150, 0)])
def test_texts_are_translated_one_line_each_if_the_model_has_room(room, count):
    _, writer = with_local_writer(chat_backbone(TEMPLATE, room), language="de")
    made = writer.translations(["the moon", "a red sea"], 8, lambda: None)
    assert len(made) == count and not any("\n" in each for each in made)


def test_contrast_raises_a_labels_words_and_texts_of_its_rivals_words_are_off_label():
    plain, steered = drafts(), drafts(replace(PLAIN, contrast=1.5))
    assert share(steered, SKY) > share(plain, SKY) + 0.1 and share(steered, SEA) < share(plain, SEA) - 0.1
    off, on = ([each for each in plain if each.is_off_label == is_off] for is_off in (True, False))
    assert share(off, SEA) > share(off, SKY) and share(on, SKY) > share(on, SEA)


def test_the_bonus_brings_a_prompts_keywords_into_its_text():
    plain, steered = (
        sum("tank" in each.text for each in drafts(replace(PLAIN, keyword=bonus), ["tank"])) for bonus in (0, 4)
    )
    assert steered > plain + 5


def test_a_text_may_repeat_function_words_more_freely_than_others(monkeypatch):
    def repeats():
        return sum(first == second for each in drafts() for first, second in pairwise(each.text.split()[:12]))

    of_others = repeats()
    monkeypatch.setattr(vectors, "FUNCTION_WORDS", math.inf)
    assert repeats() > 1.5 * of_others


def biases_after(weights, of_sky, of_sea):
    writer, _ = studied()
    writer.observe({"sky": [of_sky] * 5, "sea": [of_sea] * 5})
    return writer.biases.of([0, 1], weights)


@pytest.mark.parametrize("setting", ["novelty", "word_balance", "subject_balance"])
def test_a_label_is_steered_away_from_what_its_rows_dwell_on(setting):
    (of_sky, of_sea), tank, war = biases_after(replace(PLAIN, **{setting: 1}), " moon tank", " tide war"), "tank", "war"
    assert of_sky[token(tank)] < of_sky[token(war)] - 0.1 and of_sea[token(war)] < of_sea[token(tank)] - 0.1


def test_function_words_are_not_held_back_while_all_labels_use_them_alike(monkeypatch):
    common, rare = sorted(map(token, ["tank", "war"]))
    vocabulary = chat_backbone().vocabulary
    ranks = vocabulary.ranks("en").clone().index_fill_(0, torch.tensor(common), 0)
    monkeypatch.setattr(vocabulary, "ranks", lambda _: ranks)
    made = biases_after(BiasWeights(), " moon tank war", " tide tank war")
    assert not made[:, common].any() and (made[:, rare] < -0.5).all()


def test_a_template_that_takes_no_system_message_still_serves():
    strict = "{% if messages[0].role == 'system' %}{{ raise_exception('No system role') }}{% endif %}" + TEMPLATE
    assert len(drafts(backbone=chat_backbone(strict))) == 32


@pytest.mark.parametrize(
    ("backbone", "field", "words"),
    [((None,), "spec.model", "no chat template. Use a chat model."), ((TEMPLATE, 200), "spec.about", "200")],
)
def test_a_model_that_cannot_serve_is_refused_before_any_text(backbone, field, words):
    with pytest.raises(InvalidInput) as refusal:
        with_local_writer(chat_backbone(*backbone))[0].advance()
    assert refusal.value.errors[0].field == field and words in refusal.value.errors[0].message


@pytest.mark.parametrize("batch_size", [1, 64])
def test_no_word_is_a_keyword_of_two_labels_whatever_the_batch_size(batch_size):
    first, second = list_lexicons(chat_backbone(), with_local_writer()[1].task, batch_size, lambda: None)
    assert first.keywords | second.keywords and not first.keywords.keys() & second.keywords.keys()
