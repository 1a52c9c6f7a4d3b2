from functools import cache

import pytest
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoTokenizer

from pplm.jobs.train_generator import vocabularies
from pplm.jobs.train_generator.spec import DEFAULT_BASE
from pplm.models.trained.tokenizer import TextTokenizer

TEXTS = [
    "Near Burger King, it's family-friendly (and cheap): £20-25, or 4.5/5!",
    'She said "don\'t go" at 10:30, and 1,000 people left. Why?',
    "The unpronounceable Zizzi is 50% off.",
]


@cache
def saved(name=DEFAULT_BASE):
    return vocabularies.pretrained(AutoTokenizer.from_pretrained(name), TEXTS)


@cache
def tokenizer():
    return TextTokenizer(saved())


@pytest.mark.parametrize("text", TEXTS)
def test_word_pieces_read_as_the_text_that_they_came_from(text):
    assert tokenizer().decode(tokenizer().encode([text])[0]) == text


@given(st.lists(st.integers(999, 3000) | st.integers(0, 30_000), max_size=12), st.integers(0, 12))
def test_a_token_never_moves_the_text_before_it_and_shows_no_mark(tokens, count):
    whole, start = tokenizer().decode(tokens), tokenizer().decode(tokens[:count])
    assert whole.lower().startswith(start.lower()) and " ." not in whole and " ," not in whole
    assert "##" not in whole or 1001 in tokens


def test_a_typed_special_token_is_text():
    assert not tokenizer().special & set(tokenizer().encode(["a [SEP] b [MASK] [CLS]"])[0])


@pytest.mark.parametrize("name", [DEFAULT_BASE, "distilbert/distilgpt2"])
@pytest.mark.slow
def test_a_cut_vocabulary_spells_its_texts_as_before_and_other_words_in_pieces(name):
    whole = TextTokenizer(saved(name))
    tokens = whole.encode(TEXTS)
    smaller, kept = vocabularies.cut_down(saved(name), TEXTS)
    cut = TextTokenizer(smaller)
    assert cut.size == len(kept) < 600
    assert [[kept[token] for token in each] for each in cut.encode(TEXTS)] == tokens
    (other,) = cut.encode(["A Giraffe"])
    assert len(other) > len(whole.encode(["A Giraffe"])[0]) and cut.decode(other).lower() == "a giraffe"


def test_the_commonest_tokens_are_kept_however_they_are_numbered():
    usual = vocabularies.learnt(["the cat"] * 9 + ["a dog"] * 2)
    model = usual["tokenizer"]["model"]
    backwards = {
        piece: number if number < 2 else len(model["vocab"]) + 1 - number for piece, number in model["vocab"].items()
    }
    for vocabulary in (model["vocab"], backwards):
        saved = {"tokenizer": usual["tokenizer"] | {"model": model | {"vocab": vocabulary}}}
        cut = TextTokenizer(vocabularies.cut_down(saved, ["a"], 6)[0])
        assert list(map(len, cut.encode(["the cat", "dog"]))) == [2, 4]


@given(st.text(st.characters(codec="utf-8"), min_size=1).filter(lambda text: text[0] != " "))
def test_a_learnt_vocabulary_spells_any_text(text):
    learnt = TextTokenizer(cache(vocabularies.learnt)(tuple(TEXTS)))
    assert learnt.decode(learnt.encode([text])[0]) == text
