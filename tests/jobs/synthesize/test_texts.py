"""Synthesis from real texts with no labels, `other` and languages, with a writer that has no model."""

import re
from collections import Counter
from functools import partial
from itertools import cycle
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pplm.errors import InvalidInput, PplmError
from pplm.jobs.synthesize.dataset import build_synthesized
from pplm.jobs.synthesize.other import UNRELATED, subjects_of_other
from pplm.jobs.synthesize.spec import SynthesizeSpec
from pplm.labelling.languages import task_language
from pplm.privacy import recognizer
from pplm.privacy.details import Detail
from pplm.spec.parsing import parse
from pplm.writers.base import Draft
from tests.support.encoder import TASK, WORDS, pile, word_encoder
from tests.support.synthesis import PlainWriter, begun, samples_of

PILE = pile((40, 30, 30))
TEXTS = [row["text"] for row in PILE]
GERMAN = ["Wie wird das Wetter morgen in der Stadt?", "Bitte stelle einen Wecker für sieben Uhr", "Spiele etwas Musik"]


class Imitating(PlainWriter):
    """It writes a label's own words unless it has a script, and remembers what it was given."""

    takes_demonstrations = False

    def prepare(self, examples, batch_size, raise_if_cancelled):
        self.examples = examples

    def study(self, notes, examples, counted):
        self.counted = counted
        return super().study(notes, examples, counted)

    def _text(self, request):
        made_up = f"{' '.join(WORDS.get(request.label, ['zebra'])[:3])} {super()._text(request)}"
        return made_up if made_up[-1].isdigit() else made_up.split(" ", 3)[3]


@pytest.fixture(autouse=True)
def _stand_ins(monkeypatch):
    def recognize(texts, _):
        return [[Detail(*each.span(), "name") for each in re.finditer("Ada Quillfeather", text)] for text in texts]

    monkeypatch.setattr(recognizer, "recognize", recognize)
    with word_encoder():
        yield


def started(scripted=(), **fields):
    return begun(partial(Imitating, scripted=scripted), **TASK | {"texts": TEXTS, "per_label": 8} | fields)


def test_the_writer_learns_from_the_surest_texts_of_each_label_and_never_from_held_out_or_test_rows():
    job, writer = started(test=PILE[:10])
    samples_of(job)
    right, held_out = {row["text"]: row["label"] for row in PILE}, job.tally().held_out
    assert all(right[text] == label for text, label in (*writer.examples, *held_out))
    assert [label for _, label in writer.examples[:6]] == [*WORDS, *WORDS]
    read = {text for text, _ in writer.examples}
    assert len(held_out) >= 10 and 45 <= len(read) <= 60
    assert not read & {*TEXTS[:10], *(text for text, _ in held_out)}
    assert not any(each.demonstrations for each in writer.requests)


def test_labels_that_a_person_gave_prevail_and_are_always_learnt_from():
    odd = {"text": "moon star comet by the wave", "label": "land"}
    job, writer = started(texts=[*TEXTS, odd], examples=[{"text": "a dawn tide", "label": "sky"}])
    samples_of(job)
    assert {(odd["text"], "land"), ("a dawn tide", "sky")} <= set(writer.examples)


def test_a_few_texts_are_masked_and_shown_under_no_meaning_and_test_rows_never():
    texts = [f"{text} said Ada Quillfeather" for text in TEXTS[:5]]
    test = [{"text": texts[0], "label": "sky"}]
    job, writer = begun(PlainWriter, **TASK, texts=texts, test=test)
    samples_of(job)
    for request in writer.requests:
        shown = {text.partition(" said")[0] for prompt, text in request.demonstrations if not prompt.meaning}
        assert shown == set(TEXTS[1:5]) and "Quillfeather" not in repr(request)
    assert str(request.demonstrations[-1][0]) == "Write a remark about the world."


def test_of_a_large_pile_the_model_reads_a_bounded_part_and_the_rest_is_only_counted():
    texts = [f"{row['text']} no {at}" for at, row in enumerate(pile((400, 300, 300)))]
    job, writer = started(texts=texts)
    samples_of(job)
    assert len(writer.examples) == 192 and 400 < sum(map(len, writer.counted.values())) < 500


@pytest.mark.parametrize("mask", [True, False])
def test_no_row_is_a_real_text_or_has_another_label_and_no_detail_gets_in_or_out(mask):
    private = [f"{text} said Ada Quillfeather on 0161 496 0754" for text in TEXTS[:40]]
    unread = "moon star comet, order 55501234"
    sky = [row["text"] for row in PILE[40:] if row["label"] == "sky"]
    drafts = [*(each.upper() for each in sky), "wave tide coral", "moon star Quillfeather.", "star moon 555 01234."]
    job, writer = started(drafts, texts=[*private, *TEXTS[40:], unread], mask=mask, per_label=30)
    rows = {each.completion for each in samples_of(job)}
    assert rows.intersection(drafts) == (set() if mask else set(drafts[-2:]))
    assert job.tally().removed["sky"]["wrong_label"] == 1
    assert bool(re.search("Quillfeather|496 0754|55501234", repr((writer.examples, writer.counted)))) != mask


def test_a_passage_that_was_learnt_with_a_surrogate_in_it_is_not_repeated_either():
    class Reciting(Imitating):
        def _text(self, request):
            (learnt,) = (text for text, _ in self.examples if "fainted" in text)
            return (
                f"moon star comet orbit dawn cloud, {learnt}"
                if request.stream.endswith("sky/0")
                else super()._text(request)
            )

    story = {"text": "on Monday, poor Ada Quillfeather fainted at work", "label": "sky"}
    job, _ = begun(Reciting, **TASK, texts=[*TEXTS, story])
    assert not any("fainted" in each.completion for each in samples_of(job))
    assert job.tally().removed["sky"]["copied_words"]


def test_a_fresh_synthesizer_goes_on_from_the_records_and_labels_nothing_again(monkeypatch):
    expected, (job, _) = samples_of(started()[0]), started()
    job.advance(), job.advance()
    monkeypatch.delattr("pplm.jobs.synthesize.synthesizer.select_labelled")
    while not job.is_written:
        job.restart(started()[1])
        job.advance()
    assert samples_of(job) == expected


def test_a_label_that_no_text_has_is_warned_of_and_still_gets_its_rows():
    job, writer = started(labels=TASK["labels"] | {"zoo": "zebra lion"})
    samples = samples_of(job)
    (warning,) = job.warnings
    assert '"zoo"' in warning and "meaning alone" in warning and "zoo" not in dict(writer.examples).values()
    assert set(Counter(each.condition for each in samples).values()) == {8}


@pytest.mark.parametrize("is_alike", [True, False])
def test_the_report_says_how_often_the_rows_are_told_from_real_texts(is_alike):
    class Alike(Imitating):
        def write(self, requests, *_):
            return [Draft(next(fresh[each.label])) for each in requests], []

    def varied(row):
        return row | {"text": f"{row['text']} {''.join(draw.choices('abcdefgh ', k=30))}"}

    draw = Random(0)
    texts, more = (list(map(varied, pile((60, 60, 60), seed))) for seed in (1, 2))
    fresh = {label: cycle(row["text"] for row in more if row["label"] == label) for label in WORDS}
    fields = TASK | {"texts": [row["text"] for row in texts], "per_label": 10, "mask": False}
    job, _ = begun(Alike if is_alike else Imitating, **fields)
    samples = samples_of(job)
    report = build_synthesized(parse(SynthesizeSpec, fields), "job", samples, job.tally(), lambda: None).report
    assert report["realism"]["texts"] >= 10 and (report["realism"]["told_apart"] < 0.75) == is_alike


def test_other_is_asked_for_by_neighbouring_and_unrelated_subjects_and_never_by_its_name():
    class Listing(PlainWriter):
        def neighbours(self, *_):
            return ["a desert dune", "the moons", "a glacier", "a remark about a glacier!"]

    job, writer = begun(Listing, **TASK, other="rest", per_label=12)
    assert Counter(each.condition for each in samples_of(job))["rest"] == 12
    asked = Counter(each.prompt.meaning for each in writer.requests if each.label == "rest")
    assert sum(asked[each] for each in UNRELATED) == 6 and "a desert dune" in asked
    assert not {"rest", "the moons"} & asked.keys()


@given(st.lists(st.text(max_size=30), min_size=2, max_size=5), st.lists(st.text(max_size=30), max_size=5))
def test_other_always_has_subjects(meanings, listed):
    assert all(each.strip() for each in subjects_of_other([*meanings, *UNRELATED], "a note", listed, 0) or [""])


@pytest.mark.parametrize(
    ("fields", "code"),
    [
        ({"about": "a pizza order: margherita, calzone, quattro formaggi"}, "en"),
        ({"about": "tweet"}, "en"),
        ({"about": "a review of a French restaurant in Italian style"}, "en"),
        ({"about": "a complaint in German to a bank"}, "de"),
        ({"about": "a Spanish-language tweet"}, "es"),
        ({"about": "eine kurze Nachricht an den Kundendienst"}, "de"),
        ({"examples": [{"text": each, "label": "sky"} for each in GERMAN]}, "de"),
        ({"examples": [{"text": "ok pos neg", "label": "sky"}]}, "en"),
        ({"about": "a complaint in German", "language": "fr"}, "fr"),
    ],
)
def test_the_language_is_the_one_given_or_that_of_the_texts_or_of_the_description(fields, code):
    assert task_language(parse(SynthesizeSpec, TASK | fields)).code == code


def test_the_built_in_answers_are_shown_as_the_writer_translated_them_once_and_none_becomes_a_row():
    translated = "Der Preis einer schnurlosen Bohrmaschine ist mir wirklich zu hoch"

    class Translating(PlainWriter):
        def translations(self, texts, *_):
            return [translated, "", texts[2]]

        def _text(self, request):
            digits = " ".join(str(Random(request.stream + each).random())[2:8] for each in "abcdef")
            own = f"Wie wird das Wetter morgen in der Stadt {digits}"
            return translated if request.stream.endswith("sky/1") else own

    job, first = begun(Translating, **TASK, language="de")
    for _ in ("plan", "read", "prepare"):
        job.advance()
    job.restart(later := Translating(first.task))
    later.translations = None
    assert translated not in [each.completion for each in samples_of(job)]
    assert job.tally().removed["sky"] == {"duplicate": 1}
    (prompt, answer), *rest = later.requests[0].demonstrations
    assert (answer, prompt.traits) == (translated, {"language": "German"})
    assert [each.traits for each, _ in rest] == [{"language": "English"}] * 3


def test_a_model_that_answers_in_another_language_makes_no_row_and_the_error_says_so():
    class English(PlainWriter):
        def _text(self, request):
            return f"What will the weather be like tomorrow evening, {super()._text(request)}"

    job, writer = begun(English, **TASK, language="de")
    with pytest.raises(PplmError, match=r"cannot write this task in German.*SmolLM3-3B"):
        samples_of(job)
    assert len(writer.requests) <= 8 and "Language: German." in str(writer.requests[0].prompt)


@pytest.mark.parametrize(
    ("language", "own"),
    [
        ("de", "Wie wird das Wetter morgen in der Stadt"),
        ("ja", "明日の東京の天気はどうなりますか"),
        ("ru", "Какая погода будет завтра в городе"),
    ],
)
def test_a_stray_row_in_another_language_is_dropped_and_counted(language, own):
    class Straying(PlainWriter):
        def _text(self, request):
            if request.stream.endswith("sky/1"):
                return "What will the weather be like tomorrow evening in the city?"
            return f"{own} {' '.join(str(Random(request.stream + each).random())[2:8] for each in 'abcdef')}"

    job, _ = begun(Straying, **TASK, language=language)
    assert all(own in each.completion for each in samples_of(job))
    assert job.tally().removed["sky"] == {"wrong_language": 1}


def test_a_model_that_is_known_to_write_only_english_is_refused_before_it_loads():
    job, _ = begun(PlainWriter, **TASK, language="de", model="HuggingFaceTB/SmolLM2-360M-Instruct")
    with pytest.raises(PplmError, match=r"trained on English.*SmolLM3-3B"):
        job.advance()


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"texts": ["same", "Same!", " ", "one more"]}, "texts: has too few different texts to learn from: 2"),
        ({"language": "German"}, 'language: "German" is no ISO 639-1 code. Write such as "de"'),
        ({"language": "pt-BR"}, 'Write such as "pt"'),
        ({"other": "Sky"}, "other: "),
        ({"other": "rest", "per_label": dict.fromkeys(WORDS, 1)}, 'per_label: has no number for "rest"'),
    ],
)
def test_bad_input_is_refused_by_its_field(fields, words):
    with pytest.raises(InvalidInput) as refusal:
        parse(SynthesizeSpec, TASK | fields)
    assert words in str(refusal.value)
