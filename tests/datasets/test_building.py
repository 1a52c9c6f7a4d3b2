"""Each step of a build, on samples made up for it."""

import random
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pplm.datasets.building import build
from pplm.datasets.pool import Pool
from pplm.datasets.sources import Source
from pplm.errors import PplmError
from pplm.jobs.build_dataset.top_up import plan_top_up
from pplm.spec.datasets.build import DatasetSpec
from pplm.spec.generation.generate import GenerateSpec
from pplm.spec.sample import Scores
from pplm.text.duplicates import near_repeats
from pplm.text.sentences import whole_sentences
from tests.support.stack import fake_sample

SKY = {"name": "sky", "words": ["moon"]}
CONDITIONS = [
    {"name": "plain"},
    {"name": "sky", "attributes": [SKY]},
    {"name": "earth", "attributes": [{**SKY, "direction": "away"}]},
]


def pool_of(samples, job=(), **spec):
    source = Source("job", GenerateSpec.model_validate({"prompts": ["A"], "conditions": CONDITIONS, **dict(job)}))
    pool = Pool(DatasetSpec.model_validate({"name": "set", "jobs": ["job"], **spec}), [source])
    pool.add(source, samples)
    pool.dedupe(lambda: None)
    return pool


def built(*arguments, **spec):
    pool = pool_of(*arguments, **spec)
    result = build(pool, plan_top_up(pool).stopped, lambda: None)
    return [row for page in result.pages() for row in page], result


def scores(sky=0.9, perplexity=10, distinct=1):
    return Scores(perplexity=perplexity, distinct=distinct, attributes={"sky": sky})


def test_every_step_removes_its_own_and_the_report_adds_up():
    long = " long walk by the water on a bright cold morning in April, with the dog."
    cases = {
        "label_map": {"condition": "plain"},
        "not_accepted": {"accepted": False},
        "empty": {"completion": " \n"},
        "no_sentence": {"completion": " cut short by Mr. Sm"},
        "min_attribute_score": {"condition": "earth"},
        "max_perplexity": {"scores": scores(perplexity=99)},
        "min_distinct": {"scores": scores(distinct=0.1)},
        "min_words": {"completion": " no. And many more words after"},
        "max_words": {"completion": long * 2},
        "duplicate": {"completion": f"{long} Then"},
        "near_duplicate": {"completion": long.upper().replace("DOG", "CAT")},
    }
    usual = {"condition": "sky", "scores": scores(), "completion": long}
    kept = [usual, {"condition": "earth", "scores": scores(sky=0.2), "completion": " field of wheat. It"}]
    samples = [fake_sample(at, **usual | case) for at, case in enumerate([*kept, *cases.values()])]
    filters = {"min_attribute_score": 0.5, "max_perplexity": 50, "min_distinct": 0.5, "min_words": 3, "max_words": 20}
    rows, result = built(
        samples, filters=filters, trim_to_sentence=True, dedupe="near", label_map={"plain": None, "sky": "up"}
    )
    assert {(row.text, row.label) for row in rows} == {(f"A{long}", "up"), ("A field of wheat.", "earth")}
    assert result.report["removed"] == dict.fromkeys(cases, 1) | {"surplus": 0}
    assert (result.report["samples"], result.report["labels"]["earth"]["scores"]["attributes.sky"]["median"]) == (
        13,
        0.2,
    )


def test_a_text_has_the_prompt_s_own_words_and_a_chat_has_the_reply_alone():
    job = {
        "prompts": ["Own", {"messages": [{"role": "user", "content": "Hi"}]}],
        "conditions": [{"name": "plain", "template": "T: {text}"}],
    }
    samples = [fake_sample(0, " one", prompt="T: Own"), fake_sample(1, "Two", prompt_index=1, prompt="T: Hi")]
    for text_from, texts in (
        (None, {"Own one", "Two"}),
        ("completion", {"one", "Two"}),
        ("full", {"Own one", "Hi\n\nTwo"}),
    ):
        assert {row.text for row in built(samples, job, text_from=text_from)[0]} == texts


@pytest.mark.parametrize(
    ("text", "whole"),
    [
        (" one. Two! Three", " one. Two!"),
        (' he said "go." Then', ' he said "go."'),
        (" it rose. It was 3.5 in the U.S. and Dr. J. Lee", " it rose."),
        (" so do I. But", " so do I."),
        (" a list.\n1. Fir", " a list."),
        ("晴れ。雨が", "晴れ。"),
        (" see example.com for", ""),
        ("It sank. It was at No. 9 in Apr. and", "It sank."),
        ("She won. Globex Corp. told the", "She won."),
        ("She won. She works for Globex Inc.", "She won."),
        ("Hi. *He nods.* So", "Hi. *He nods.*"),
        ("Hi. **Do not run!** So", "Hi. **Do not run!**"),
        ("It is new. It is red.[2][13] A", "It is new. It is red.[2][13]"),
        ("Go on. (It is safe.) We", "Go on. (It is safe.)"),
        ("Hi. It was me. Bob said", "Hi. It was me."),
        ("Hi. He said no.", "Hi. He said no."),
        ("Hi. It was Ali vs. Frazier in", "Hi."),
        ('Hi. "Run!" she said to', "Hi."),
        ('Hi. He said "Stop. Go home" and', "Hi."),
        ("أين أنت؟ نحن", "أين أنت؟"),
        ("वह आया। फिर", "वह आया।"),
        ("یہ گھر ہے۔ وہ", "یہ گھر ہے۔"),
        ("他说：「好。」然后", "他说：「好。」"),
    ],
)
def test_trimming_ends_at_the_last_whole_sentence(text, whole):
    assert whole_sentences(text) == whole


def test_a_text_that_ended_by_itself_may_end_with_an_abbreviation():
    assert whole_sentences("Hi. I live in the U.S.", is_finished=True) == "Hi. I live in the U.S."


def test_trimming_never_breaks_a_sample_s_constraints():
    conditions = [
        {"name": "plain", "constraints": {"include": ["moon"]}},
        {"name": "sky", "constraints": {"regex": ".+"}},
    ]
    texts = [("plain", " A moon. And"), ("plain", " A star. A moon"), ("sky", " One. Tw")]
    samples = [fake_sample(at, text, condition=name) for at, (name, text) in enumerate(texts)]
    rows, result = built(samples, {"conditions": conditions}, trim_to_sentence=True)
    assert {row.text for row in rows} == {"A A moon.", "A One. Tw"} and result.report["removed"]["no_sentence"] == 1


def test_words_are_counted_and_told_apart_in_any_script():
    texts = ["我们今天去公园。", "好。", "काम", "कीमा"]
    samples = [fake_sample(at, text) for at, text in enumerate(texts)]
    rows, result = built(samples, filters={"min_words": 4}, text_from="completion")
    assert [row.text for row in rows] == texts[:1] and result.report["labels"]["plain"]["scores"]["words"]["max"] == 7
    assert result.report["diversity"]["distinct_3"] == 1
    assert len(built(samples, dedupe="near")[0]) == 4


def test_a_reply_that_the_prompt_began_starts_with_those_words():
    job = {
        "prompts": [
            {"messages": [{"role": "user", "content": "Complain"}, {"role": "assistant", "content": "Sir, my"}]}
        ]
    }
    for text_from, text in ((None, "Sir, my soup"), ("full", "Complain\n\nSir, my soup")):
        assert built([fake_sample(0, " soup")], job, text_from=text_from)[0][0].text == text


def test_near_duplicates_are_found_among_texts_that_share_an_opening():
    draw = random.Random(0)
    words = ["".join(draw.choices("abcdefghijklmnopqrstuvwxyz", k=5)) for _ in range(2000)]
    texts = [" ".join(["one common opening for all of them", *draw.choices(words, k=25)]) for _ in range(400)]
    copies = [text.replace(draw.choice(text.split()[7:]), "other", 1) for text in texts[:200]]
    assert near_repeats([*texts, *copies], lambda: None) == set(range(400, 600))


@given(st.integers(3, 30), st.integers(1, 4), st.sampled_from(["prompt", "sample"]), st.integers(0, 99))
def test_splits_are_seeded_whole_and_keep_prompts_together(prompts, each, split_by, seed):
    places = [(prompt, condition["name"]) for prompt in range(prompts) for condition in CONDITIONS for _ in range(each)]
    samples = [
        fake_sample(at, f" {at}", prompt_index=prompt, prompt_id=str(prompt), condition=name)
        for at, (prompt, name) in enumerate(places)
    ]
    shares, job = {"train": 0.8, "validation": 0.1, "test": 0.1}, {"prompts": [f"P{at}" for at in range(prompts)]}
    rows, _ = built(samples, job, splits=shares, split_by=split_by, seed=seed)
    assert rows == built(samples, job, splits=shares, split_by=split_by, seed=seed)[0]
    assert rows != built(samples, job, splits=shares, split_by=split_by, seed=seed + 1)[0]
    assert sorted(row.index for row in rows) == list(range(len(samples))) and {row.split for row in rows} == set(shares)
    assert split_by == "sample" or len({(row.prompt_id, row.split) for row in rows}) == prompts
    for (name, _), count in Counter((row.split, row.label) for row in rows).items():
        assert abs(count - shares[name] * prompts * each) <= 1.5 * (each if split_by == "prompt" else 1)


def test_labels_are_cut_to_a_quota_or_to_the_smallest():
    samples = [
        fake_sample(at, f" {at}", condition=name) for at, name in enumerate(["plain"] * 9 + ["sky"] * 5 + ["earth"] * 2)
    ]
    assert Counter(row.label for row in built(samples, balance=True)[0]) == {"plain": 2, "sky": 2, "earth": 2}
    rows, result = built(samples, per_label=4)
    assert Counter(row.label for row in rows) == {"plain": 4, "sky": 4, "earth": 2}
    assert result.warnings == ['"earth" has 2 of 4 rows: "top_up" is off. Samples lost: none.']
    with pytest.raises(PplmError, match=r"No row is left.*9 to min_words"):
        built(samples, filters={"min_words": 9})


def test_a_top_up_asks_for_what_is_lacking_at_the_rate_seen_or_says_why_not():
    job = {"prompts": [str(at) for at in range(100)], "seed": 3}
    samples = [
        fake_sample(at, f" {name} {at}", condition=name, accepted=at < passing)
        for name, passing in (("plain", 100), ("sky", 50), ("earth", 0))
        for at in range(100)
    ]
    plan = plan_top_up(pool_of(samples, job, per_label=80, top_up=True))
    ((_, spec),) = plan.jobs
    assert {name for prompt in spec.prompts for name in prompt.conditions} == {"sky"}
    assert 60 <= spec.total() <= 80 and spec.seed != 3
    assert plan.stopped == {"earth": "none of its last 100 samples gave a row"}
    greedy = plan_top_up(pool_of(samples, job | {"decoding": {"greedy": True}}, per_label=80, top_up=True))
    assert not greedy.jobs and "greedily" in greedy.stopped["sky"]


@pytest.mark.parametrize(
    ("whole", "rest"),
    [
        ("Das Essen war gestern wirklich sehr gut.", " Wir treffen uns wieder am 3. Mai und gehen dann"),
        ("La comida de ayer estaba muy buena.", " Después hablé con la Sra. García y con"),
        ("Le repas d'hier soir était vraiment très bon.", " Nous avons ensuite parlé avec Mme. Dupont et"),
    ],
)
def test_a_sentence_does_not_end_at_an_abbreviation_of_its_own_language(whole, rest):
    assert whole_sentences(whole + rest) == whole
