import pytest

from pplm.jobs.synthesize.filters import drop_reasons, tidied
from pplm.spec.constraints.rules import Constraints
from pplm.text.frequency import FUNCTION_WORDS, rank
from pplm.writers.base import Draft, Prompt
from pplm.writers.forms import Form, form_of
from pplm.writers.local.keywords import _is_keyword


@pytest.mark.parametrize(
    ("about", "real", "form"),
    [
        ("a short review of a film", [], Form()),
        ("the subject line of an e-mail", [], Form()),
        ("a tweet about a letter from the bank", [], Form()),
        ("a long e-mail to a landlord, of 150 words", [], Form(True, False, True, 150)),
        ("an e-mail to a shop with no signature", [], Form(True, False, False, 80)),
        ("a haiku", [], Form(True, False, False, 80)),
        ("a headline that quotes a politician", [], Form(has_quotes=True)),
        ("an e-mail", ["one line only"], Form(words=3)),
        ("a note", ['Hi,\nsay "when"'], Form(True, True, False, 3)),
    ],
)
def test_the_description_or_the_real_texts_decide_lines_quotes_and_length(about, real, form):
    assert form_of(about, Constraints(), real) == form


def test_a_letter_keeps_its_paragraphs_and_ends_with_its_one_signature():
    prompt, form = Prompt("an e-mail", "thanks", signer="Jo Marsh"), Form(True, False, True, 80)
    letter = "Dear team,\n\nThank you for the quick help.\n\nBest,\nJo Marsh"
    kept = tidied(Draft(letter.replace("\n\nB", " \n\n\n\nB") + "\n\nRegards,\nJo Mar", is_cut_off=True), prompt, form)
    assert (kept.text, list(drop_reasons(kept, prompt, Constraints()))) == (letter, [])
    half = " ".join(["The card that you sent me last week has not come."] * 4)
    long = tidied(Draft(letter.replace("Thank you for the quick help.", f"{half} {half}")), prompt, form).text
    assert long.count("\n\n") == 3 and long.count("come.") == 8
    for faulty in (f"{half}\n\nJo Marsh", letter.removesuffix("\nJo Marsh"), letter.replace("team", "Jo Marsh")):
        assert list(drop_reasons(Draft(faulty), prompt, Constraints())) == ["unsigned"]


@pytest.mark.parametrize(("language", "common", "rare"), [("en", " The", " boiler"), ("de", " und", " Wecker")])
def test_a_function_word_is_known_by_its_spelling_in_the_task_s_language(language, common, rare):
    assert rank(common, language) < FUNCTION_WORDS < rank(rare, language)


def test_a_letter_that_is_too_long_loses_the_end_of_its_body_and_one_to_its_own_sender_is_dropped():
    prompt = Prompt("an e-mail from an angry customer to a bank", "fees", signer="Jo Marsh")
    letter = "Dear Customer Service,\n\nYou charged me for it twice this year.{}\n\nBest,\nJo Marsh"
    long = Draft(
        "Subject: Fees\n\n" + letter.format(" I want it all back.\n\nThank you for your time and your patience.")
    )
    assert (kept := tidied(long, prompt, Form(True), 15)).text == letter.format("")
    assert not list(drop_reasons(kept, prompt, Constraints()))
    assert list(drop_reasons(Draft(kept.text.replace(" Service", "")), prompt, Constraints())) == ["unsigned"]


@pytest.mark.parametrize(
    ("language", "word", "is_kept"),
    [("de", "Wettervorhersage", True), ("de", "Tavelliste", False), ("ja", "天気", True), ("sw", "mwavuli", True)],
)
def test_a_word_that_a_model_has_made_up_in_another_language_is_no_keyword(language, word, is_kept):
    assert _is_keyword(word, language) == is_kept
