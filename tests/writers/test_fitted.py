"""The fitted writer on a tiny model."""

import math
from dataclasses import replace
from random import Random

import pytest

import pplm
from pplm.spec.constraints.rules import Constraints
from pplm.writers.base import Request
from pplm.writers.forms import form_of
from pplm.writers.local.fitted import FittedWriter
from tests.support.chat_model import chat_backbone
from tests.support.encoder import word_encoder
from tests.support.models import WORDS
from tests.support.synthesis import CHAT_TASK, begun, tiny_chat_model

SKY, SEA = WORDS[:5], WORDS[8:]


def texts_of(words, count=30):
    draw = Random(words[0])
    return [" ".join(["", *draw.choices(words, k=5)]) for _ in range(count)]


def studied(read, counted=None, real=()):
    form = form_of("a note", Constraints(), real)
    _, writer = begun(lambda task: FittedWriter(chat_backbone(), replace(task, form=form), real))
    notes = writer.prepare([(" moon", "sky")], 8, lambda: None)
    writer.study(notes, read, counted or {"sky": [], "sea": []})
    return writer


def token(text):
    return chat_backbone().encode([text])[0][0]


def test_a_labels_rows_lean_to_the_words_of_its_real_texts():
    writer = studied({"sky": texts_of(SKY), "sea": texts_of(SEA)}, real=texts_of(SKY))
    requests = [Request("sky", writer.task.prompt("moon star"), stream=str(at)) for at in range(32)]

    def lead(matches_words):
        writer.matches_words = matches_words
        words = " ".join(each.text for each in writer.write(requests, 32, lambda: None)[0]).split()
        return sum((word in SKY) - (word in SEA) for word in words) / len(words)

    assert lead(True) > lead(False) + 0.3


def test_a_word_is_helped_while_the_rows_lack_it_and_held_back_once_they_overuse_it():
    writer = studied({"sky": [" moon", " star"] * 10, "sea": [" tide"] * 20})
    before = writer._words.biases()[0]
    writer.observe({"sky": [" moon"] * 8, "sea": []})
    change = writer._words.biases()[0] - before
    assert change[[token(" star"), token(" moon")]].tolist() == pytest.approx([math.log(5), math.log(5 / 9)])


def test_texts_that_no_recognizer_read_bring_in_no_capital_no_digit_and_no_word_of_one_text():
    writer = studied({"sky": ["A"], "sea": [" tide"] * 9}, {"sky": [*["AQ7 tank"] * 9, " war"], "sea": []})
    biases = writer._words.biases()[0]
    assert [bool(biases[token(each)] > 0) for each in ("A", " tank", "Q", "7", " war")] == [True] * 2 + [False] * 3


@pytest.mark.parametrize(("real", "stops"), [("one line", ["\n"]), ("Dear all,\n\nHello", [])])
def test_a_row_may_have_line_breaks_if_the_real_texts_do(real, stops):
    writer = studied({"sky": [], "sea": []}, real=[real])
    assert writer.sequences([Request("sky", writer.task.prompt("moon"))])[0].decoding.stop == stops


@pytest.mark.slow
@pytest.mark.parametrize(("each", "is_fitted"), [(4, False), (90, True)])
def test_many_texts_are_fitted_and_few_are_shown(each, is_fitted):
    texts = texts_of(SKY, each) + texts_of(SEA, each)
    with tiny_chat_model(), word_encoder(), pytest.warns() if not is_fitted else tiny_chat_model():
        dataset = pplm.synthesize(CHAT_TASK | {"texts": texts, "per_label": 3, "constraints": {"max_words": 6}})
    (source,) = dataset._about.sources.values()
    assert (len(dataset), source["fitted_cache"], "realism" in dataset.report) == (6, is_fitted, is_fitted)
    assert all(("Use the words" in row.prompt) != is_fitted for row in dataset)
