"""What a description of a dataset may say, and how a bad one is refused."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pplm.datasets.worth import task_warnings
from pplm.errors import InvalidInput
from pplm.jobs.synthesize.spec import SynthesizeSpec
from pplm.spec.constraints.rules import Constraints
from pplm.spec.parsing import parse

TASK = {"about": "a review of a film", "labels": {"good": "praises the film", "bad": "criticises the film"}}


def spec_of(**fields):
    return parse(SynthesizeSpec, TASK | fields)


def rows(*labels):
    return [{"text": f"text {at}", "label": label} for at, label in enumerate(labels)]


def test_a_description_alone_is_a_whole_spec_and_its_dump_is_the_same_spec():
    spec = spec_of()
    assert (spec.quotas(), spec.name, spec.splits) == ({"good": 100, "bad": 100}, TASK["about"], {"train": 1})
    assert parse(SynthesizeSpec, spec.model_dump()).model_dump() == spec.model_dump()


def test_a_label_with_no_description_means_its_name():
    meanings = {"lost_card": "lost card", "top-up": "top up", "-1": "-1", "1": "1", "true": "true"}
    assert spec_of(labels=["lost_card", "top-up", -1, 1, True]).labels == meanings
    assert spec_of(labels=None, examples=rows(*meanings, "top-up")).labels == meanings
    assert spec_of(labels={1: "one star", 5: "five stars"}, per_label={1: 2, 5: 3}).quotas() == {"1": 2, "5": 3}


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"about": " \n"}, "about: is empty"),
        ({"labels": None}, "labels: is required"),
        ({"labels": ["good"]}, 'labels: "good" is the only label'),
        ({"labels": None, "examples": rows("a", "a")}, 'examples: "a" is the only label'),
        ({"labels": None, "examples": rows("a", "A")}, 'examples: "a" and "A" are the same name'),
        ({"labels": "good, bad"}, "labels: must be an object"),
        ({"labels": ["good", None]}, "labels: null cannot name a label"),
        ({"labels": ["café", "CAFE\u0301"]}, "are the same name"),
        ({"labels": ["top_up", "top-up"]}, "are the same name"),
        ({"labels": {"a": "It is good.", "b": "it  is good"}}, 'labels.b: means the same as "a"'),
        ({"labels": {"a": "good", "b": " "}}, "labels.b: has no description"),
        ({"labels": {"a": "good", "b": None}}, "labels.b: has no description"),
        ({"labels": list(range(257))}, "at most 256 labels"),
        ({"examples": rows("good", "bda")}, 'examples[1].label: "bda" is not one of the labels'),
        ({"test": rows("neutral")}, 'test[0].label: "neutral" is not one of the labels'),
        ({"per_label": {"good": 1, "bad": 1, "god": 1}}, 'per_label: "god" is not a label. Did you mean "good"?'),
        ({"per_label": {"good": 1}}, 'per_label: has no number for "bad"'),
        ({"per_label": 0}, "per_label: must be a whole number"),
        ({"per_label": 600_000}, "per_label: makes 1,200,000 rows"),
        ({"per_label": 1, "splits": {"a": 0.4, "b": 0.3, "c": 0.3}}, "splits: are more than the 2 rows"),
        ({"vary": {"tone": []}}, "vary.tone:"),
        ({"constraints": {"regex": "(a"}}, "constraints.regex: cannot be used"),
        ({"constraints": {"min_words": 9, "max_words": 3}}, "constraints.min_words: is above"),
        ({"constraints": {"include": ["New card"], "exclude": ["CARD"]}}, 'constraints.include[0]: holds "CARD"'),
        ({"constraints": {"include": ["a b", "c"], "max_words": 2}}, "constraints.max_words: is less than the 3"),
    ],
)
def test_bad_input_is_refused_by_its_field(fields, words):
    with pytest.raises(InvalidInput) as refusal:
        spec_of(**fields)
    assert words in str(refusal.value)


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"labels": {"a": "wants a refund", "b": "wanted refunds!"}}, '"a", "b" mean nearly the same'),
        ({"labels": [0, 1], "examples": rows(0)}, 'Nothing says what "1" may mean'),
        ({"test": rows("good")}, 'No test row has the label "bad"'),
        ({"examples": rows("good"), "test": rows("good", "good", "bad")}, "1 of the 3 test rows are also examples"),
    ],
)
def test_doubtful_input_is_warned_of(fields, words):
    (warning,) = task_warnings(spec_of(**fields))
    assert words in warning


def test_opposites_and_marks_are_not_taken_for_the_same_label():
    assert not list(task_warnings(spec_of(labels={"a": "the writer is happy", "b": "the writer is unhappy"})))
    assert len(spec_of(labels=["C", "C#", "C++"]).labels) == 3


def test_constraints_match_whole_words_in_any_case():
    rules = Constraints(include=["new card", "C++"], exclude=["art", "can't", "猫"], min_words=4, max_words=6)
    assert not list(rules.violated("A NEW\ncard starts c++"))
    assert list(rules.violated("Renew cards, Art!")) == ["include", "exclude", "min_words"]
    assert list(rules.violated("I can’t get a new card in C++")) == ["exclude", "max_words"]
    assert "exclude" in rules.violated("我的猫很好")


@given(st.text(min_size=1, max_size=20).filter(str.strip))
def test_any_phrase_is_found_in_a_text_that_holds_it(phrase):
    assert list(Constraints(include=[phrase]).violated(f"a {phrase.strip()} b")) == []
    assert list(Constraints(exclude=[phrase]).violated(f"a {phrase.strip()} b")) == ["exclude"]
