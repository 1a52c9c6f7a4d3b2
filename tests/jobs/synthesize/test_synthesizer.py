"""The synthesizer on a tiny model, which knows nothing of the labels but goes through every step."""

import re
from collections import Counter
from dataclasses import replace
from itertools import pairwise

import pytest
import torch

from pplm.errors import InvalidInput
from pplm.jobs.synthesize import keywords, recipe, synthesizer
from pplm.jobs.synthesize.keywords import Lexicon
from pplm.jobs.synthesize.recipe import Recipe
from pplm.jobs.synthesize.spec import SynthesizeSpec
from pplm.jobs.synthesize.synthesizer import Synthesizer
from pplm.privacy import recognizer
from tests.support.chat_model import TEMPLATE, chat_backbone
from tests.support.models import WORDS

SKY, SEA = WORDS[:5], WORDS[8:]
TASK = {"about": "a note", "labels": {"sky": "moon star", "sea": "sea tide"}, "per_label": 8, "batch_size": 16}
PLAIN = Recipe(keyword_bonus=0, contrast=0, novelty=0, word_balance=0, subject_balance=0, candidates=1)


@pytest.fixture(autouse=True)
def _known_keywords(monkeypatch):
    """Random weights know no keywords. tests/end_to_end plans them on a real model."""

    def lexicon(words):
        tokens = [each[0] for each in chat_backbone().encode([f" {word}" for word in words])]
        return Lexicon(keywords=dict.fromkeys(words, 1.0), probabilities=dict.fromkeys(tokens, 0.2))

    monkeypatch.setattr(synthesizer, "plan_lexicons", lambda *_: [lexicon(SKY), lexicon(SEA)])
    monkeypatch.setattr(recognizer, "recognize", lambda texts, _: [[] for _ in texts])
    monkeypatch.setattr(recipe, "FUNCTION_TOKENS", 0)  # or it would take in the whole tiny vocabulary


def begun(settings=None, backbone=None, **fields):
    return Synthesizer(backbone or chat_backbone(), SynthesizeSpec.model_validate(TASK | fields), settings)


def finished(maker):
    """Its chunks."""
    size, chunks = maker.plan(lambda: None).batch_size, []
    while not maker.is_done:
        chunks.append(maker.draw(size, lambda: None))
        maker.replay(chunks[-1].record)
    return chunks


def rows(settings=None, **fields):
    return [sample for chunk in finished(begun(settings, **fields)) for sample in chunk.samples]


def candidates(settings, **fields):
    """Every text of a first chunk, before any is dropped or chosen."""
    record = begun(settings, **fields, per_label=32).draw(64, lambda: None).record
    return synthesizer._Record.model_validate_json(record).candidates


def share(texts, words):
    written = " ".join(texts).split()
    return sum(word in words for word in written) / len(written)


def test_each_label_gets_its_quota_of_different_rows_in_several_chunks():
    maker = begun(per_label={"sky": 11, "sea": 4})
    chunks = finished(maker)
    samples = [sample for chunk in chunks for sample in chunk.samples]
    assert Counter(each.condition for each in samples) == {"sky": 11, "sea": 4}
    assert [each.index for each in samples] == list(range(15))
    assert len({each.completion for each in samples}) == 15
    assert len(chunks) > 1 and not maker.stopped and sum(maker.drawn.values()) >= 30


def test_a_fresh_synthesizer_that_replays_the_records_draws_the_same_next_chunk():
    chunks = finished(begun(per_label=12))
    for count in range(len(chunks)):
        fresh = begun(per_label=12)
        for chunk in chunks[:count]:
            fresh.replay(chunk.record)
        assert fresh.draw(16, lambda: None) == fresh.draw(16, lambda: None) == chunks[count]


def test_another_seed_gives_other_rows_and_test_rows_change_nothing():
    texts = [each.completion for each in rows()]
    assert [each.completion for each in rows(test=[{"text": "war army tank", "label": "sky"}])] == texts
    assert not {each.completion for each in rows(seed=1)} & set(texts)


def test_values_of_vary_are_asked_for_and_spread_evenly_over_each_label():
    samples = rows(per_label=6, vary={"tone": ["angry", "calm", "polite"], "age": ["old", "young"]})
    for name, each in (("tone", 2), ("age", 3)):
        assert set(Counter((row.condition, row.metadata[name]) for row in samples).values()) == {each}
    assert all(f"Tone: {row.metadata['tone']}. Age: {row.metadata['age']}." in row.prompt for row in samples)


def test_every_row_keeps_the_constraints_and_steering_wastes_few_texts_on_them():
    maker = begun(constraints={"include": ["tank"], "exclude": ["moon", "tide"], "min_words": 6, "max_words": 14})
    texts = [sample.completion.split() for chunk in finished(maker) for sample in chunk.samples]
    assert len(texts) == 16
    assert all("tank" in words and not {"moon", "tide"} & set(words) and 6 <= len(words) <= 14 for words in texts)
    assert not {"include", "exclude", "min_words"} & set(sum(maker.removed.values(), Counter()))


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
def test_every_row_follows_a_pattern_or_a_schema(rules, pattern):
    texts = [sample.completion for sample in rows(constraints=rules, per_label=2)]
    assert len(texts) == 4 and all(re.fullmatch(pattern, text) for text in texts)


def test_a_label_that_cannot_be_filled_is_given_up_and_never_padded():
    maker = begun(constraints={"include": ["zebra crossing"]}, per_label=2)
    assert not any(chunk.samples for chunk in finished(maker))
    assert set(maker.stopped) == {"sky", "sea"} and "could be used" in maker.stopped["sky"]
    assert maker.removed["sky"].total() == maker.drawn["sky"] < 100


def test_a_text_that_repeats_an_example_or_an_earlier_text_is_no_row(monkeypatch):
    maker, example = begun(per_label=3, examples=[{"text": "Moon, star, orbit!", "label": "sky"}]), "moon star orbit"
    long = "moon star orbit planet rocket moon orbit star planet orbit rocket star"
    texts, write = (
        iter([example, long, long.upper(), f"{long} moon", "star star star", "planet rocket"]),
        maker.writer.write,
    )

    def rigged(*arguments):
        written, warnings = write(*arguments)
        for each in written:
            each.text, each.fault = (next(texts), None) if each.label == "sky" else ("", "empty")
        return written, warnings

    monkeypatch.setattr(maker.writer, "write", rigged)
    maker.replay((chunk := maker.draw(16, lambda: None)).record)
    assert {each.completion for each in chunk.samples} == {long, "star star star", "planet rocket"}
    assert maker.removed["sky"] == {"duplicate": 2, "near_duplicate": 1}


def test_examples_take_the_place_of_the_built_in_demonstrations_and_lend_their_words(monkeypatch):
    examples = [{"text": 'A "comet" by\nthe moon', "label": "sky"}, {"text": "Whales of the sea", "label": "sea"}]
    maker, seen = begun(examples=examples), []
    context = maker.writer.context
    monkeypatch.setattr(maker.writer, "context", lambda *given: seen.append(context(*given)) or seen[-1])
    maker.draw(16, lambda: None)
    chat = chat_backbone().decode(seen[0])
    assert "\"A 'comet' by the moon\"" in chat and '"Whales of the sea"' in chat and "slugs" not in chat
    assert chat.endswith('assistant:"')


def test_unsteered_texts_of_the_wrong_label_are_dropped():
    drawn = [each for each in candidates(PLAIN) if each.label == "sky"]
    wrong, kept = ([each.text for each in drawn if each.fault == fault] for fault in ("wrong_label", None))
    assert share(wrong, SEA) > share(wrong, SKY) and share(kept, SKY) > share(kept, SEA)


def test_contrast_raises_a_labels_words_and_lowers_its_rivals():
    plain, steered = (
        [each.text for each in candidates(settings) if each.label == "sky"]
        for settings in (PLAIN, replace(PLAIN, contrast=1.5))
    )
    assert share(steered, SKY) > share(plain, SKY) + 0.1 and share(steered, SEA) < share(plain, SEA) - 0.1


def test_the_bonus_brings_a_rows_own_keywords_into_it():
    plain, steered = (
        sum(word in each.text.split() for each in candidates(settings) for word in each.words)
        for settings in (replace(PLAIN, keywords=1), replace(PLAIN, keywords=1, keyword_bonus=4))
    )
    assert steered > plain + 5


@pytest.mark.parametrize("setting", ["novelty", "word_balance", "subject_balance"])
def test_a_label_is_steered_away_from_what_its_rows_dwell_on(setting):
    maker = begun(replace(PLAIN, **{setting: 1}))
    _, coverage = maker._prepared(synthesizer.plan_lexicons())
    for _ in range(5):
        coverage.add(0, " moon tank")
        coverage.add(1, " tide war")
    tank, war = (tokens[0] for tokens in chat_backbone().encode([" tank", " war"]))
    of_sky, of_sea = coverage.token_biases([0, 1])
    assert of_sky[tank] < of_sky[war] - 0.1 and of_sea[war] < of_sea[tank] - 0.1


def test_function_words_are_not_held_back_while_all_labels_use_them_alike(monkeypatch):
    common, rare = sorted(tokens[0] for tokens in chat_backbone().encode([" tank", " war"]))
    monkeypatch.setattr(recipe, "FUNCTION_TOKENS", rare)
    _, coverage = begun()._prepared(synthesizer.plan_lexicons())
    for _ in range(5):
        coverage.add(0, " moon tank war")
        coverage.add(1, " tide tank war")
    biases = coverage.token_biases([0, 1])
    assert not biases[:, common].any() and (biases[:, rare] < -0.5).all()


def test_a_text_may_repeat_function_words_more_freely_than_others(monkeypatch):
    def repeats():
        pairs = [pair for each in candidates(PLAIN) for pair in pairwise(each.text.split()[:6])]
        return sum(first == second for first, second in pairs)

    of_others = repeats()
    monkeypatch.setattr(recipe, "FUNCTION_TOKENS", chat_backbone().vocabulary_size)
    assert repeats() > 1.5 * of_others


@pytest.mark.parametrize(
    ("meanings", "favoured"),
    [
        (("moon orbit", "moon tide", "war"), [True, True, False]),
        (("moon does not orbit", "a moon", "war"), [True, True, False]),
        (("moon orbit", "moon tide", "moon war"), [False] * 3),
        (("moon orbit", "tide", "anything that isn't the moon"), [False] * 3),
        (("moon orbit", "moon tide", "Neither war nor moon"), [True, True, False]),
    ],
)
def test_a_word_that_a_family_of_labels_shares_is_favoured_and_is_no_keyword(meanings, favoured):
    maker, sky_and_sea = begun(labels=dict(zip("abc", meanings, strict=True))), synthesizer.plan_lexicons()
    space, coverage = maker._prepared([*sky_and_sea, Lexicon(keywords={"war": 1}, probabilities={})])
    for label in [0, 1, 2] * 20:
        coverage.add(label, " moon")
    moon = chat_backbone().encode([" moon"])[0][0]
    assert (coverage.token_biases([0, 1, 2])[:, moon] > 0.5).tolist() == favoured
    assert ("moon" in space.keywords[0]) != any(favoured)


def test_the_choice_favours_the_labels_direction_then_balance_then_fluency():
    space, coverage = begun()._prepared(synthesizer.plan_lexicons())

    def choice(texts):
        return texts[synthesizer.Herding(coverage, space, Recipe()).choose(0, space.embed(texts), (5, 5))]

    assert choice(["tide reef moon", "moon star orbit"]) == "moon star orbit"
    for perplexities, fluent in (((9, 4), 1), ((4, 9), 0)):
        herding = synthesizer.Herding(coverage, space, Recipe())
        assert herding.choose(0, space.embed(["moon star"] * 2), perplexities) == fluent
    for said, other in (("tank", "army"), ("army", "tank")):
        _, coverage = begun()._prepared(synthesizer.plan_lexicons())
        for _ in range(3):
            coverage.add(0, f"moon {said} {said}")
            coverage.add(1, f"tide {other} {other}")
        assert choice([f"star {said}", f"star {other}"]) == f"star {other}"


def test_a_template_that_takes_no_system_message_still_serves():
    strict = "{% if messages[0].role == 'system' %}{{ raise_exception('No system role') }}{% endif %}" + TEMPLATE
    assert len(rows(backbone=chat_backbone(strict), per_label=2)) == 4


@pytest.mark.parametrize(
    ("backbone", "field", "words"),
    [((None,), "spec.model", "no chat template. Use a chat model."), ((TEMPLATE, 200), "spec.about", "200")],
)
def test_a_model_that_cannot_serve_is_refused_before_any_text(backbone, field, words):
    with pytest.raises(InvalidInput) as refusal:
        begun(backbone=chat_backbone(*backbone)).plan(lambda: None)
    assert refusal.value.errors[0].field == field and words in refusal.value.errors[0].message


def test_no_word_is_a_keyword_of_two_labels_whatever_the_batch_size(monkeypatch):
    monkeypatch.undo()
    spec = SynthesizeSpec.model_validate(TASK)
    for size in (1, 64):
        with torch.no_grad():
            first, second = keywords.plan_lexicons(chat_backbone(), spec, size, lambda: None)
        assert first.keywords | second.keywords and not first.keywords.keys() & second.keywords.keys()
