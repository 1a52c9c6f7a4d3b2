import pytest

from pplm.jobs.synthesize.filters import drop_reasons
from pplm.spec.constraints.rules import Constraints
from pplm.writers.base import Draft, Prompt

PROMPT = Prompt("a message to a shop", "the parcel is late", ["slow", "lost"])


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("…", "empty"),
        ("720-1000-1-10300", "empty"),
        ("Where is my par\ufffdcel?", "garbled"),
        ("I’m sorry, but I can’t assist with that request.", "refusal"),
        ("As an AI, I have no parcels.", "refusal"),
        ("Sure! Here's a message about a parcel: it is late.", "preamble"),
        ("Dear shop, my complaint is as follows:", "preamble"),
        ("This is a message to a shop about my parcel.", "echo"),
        ("The parcel is late.", "echo"),
        ("Use the words slow and lost", "echo"),
        ("It came as late as an overpriced breakfast.", "echo"),
        ("Where is it? slow, lost", "echo"),
        ("Dear [Shop Name], where is it?", "placeholder"),
        ("I can't help thinking that the parcel is late.", None),
        ("Here is the thing. It never came.", None),
        ("Your slow, lost courier never came.", None),
    ],
)
def test_a_text_is_dropped_for_its_fault_and_a_sound_one_is_kept(text, fault):
    assert next(drop_reasons(Draft(text), PROMPT, Constraints()), None) == fault


def test_what_the_writer_says_of_a_draft_counts_beside_its_constraints():
    draft = Draft("It never came, and", is_cut_off=True, is_off_label=True)
    assert list(drop_reasons(draft, PROMPT, Constraints(max_words=2))) == ["cut_off", "max_words", "wrong_label"]


def test_a_text_that_holds_a_long_meaning_word_for_word_is_an_echo():
    prompt = Prompt("a message", "they were sent the wrong size of shoe")
    assert list(drop_reasons(Draft("Hello, they were sent the wrong size of shoe!"), prompt, Constraints())) == ["echo"]
    assert not list(drop_reasons(Draft("Hello, I was sent the wrong size of shoe!"), prompt, Constraints()))


@pytest.mark.parametrize(
    ("language", "text", "faults"),
    [
        ("de", "Set an alarm für Mittag, bitte, und wecke mich dann.", ["wrong_language"]),
        ("de", "Was läuft heute im Kino, vielleicht The Social Network?", []),
        ("de", "Hey, wie wird das Wetter morgen?", []),
        ("es", "No quiero que suene la alarma mañana.", []),
        ("it", "I miei amici vogliono prenotare un tavolo.", []),
        ("fr", "On va au cinéma ce soir ?", []),
    ],
)
def test_a_text_that_only_opens_in_english_is_in_the_wrong_language(language, text, faults):
    assert list(drop_reasons(Draft(text), PROMPT, Constraints(), language)) == faults
