"""The synthesizer with a writer that has no model, and can do nothing but write."""

import json
from collections import Counter
from functools import partial
from itertools import repeat

import pytest

from pplm.jobs.synthesize.dataset import build_synthesized
from pplm.jobs.synthesize.spec import SynthesizeSpec
from tests.support.synthesis import CHAT_TASK, PlainWriter, begun, finished, samples_of


class Learning(PlainWriter):
    """It offers the keywords that it noted, and remembers what it was told."""

    def prepare(self, examples, batch_size, raise_if_cancelled):
        return [f"{letter}word" for letter in "abcdefghij"]

    def study(self, notes, examples, counted):
        self.observed = []
        return {label: dict.fromkeys(notes, 1.0) for label in examples}

    def observe(self, label, text):
        self.observed.append((label, text))


def test_a_writer_that_only_writes_is_enough_for_a_dataset():
    synthesizer, writer = begun(PlainWriter, per_label=(quotas := {"sky": 11, "sea": 4}))
    samples = samples_of(synthesizer)
    assert [each.index for each in samples] == list(range(15)) and len({each.completion for each in samples}) == 15
    spec = SynthesizeSpec.model_validate(CHAT_TASK | {"per_label": quotas})
    built = build_synthesized(spec, "job", samples, synthesizer.tally(), lambda: None)
    assert Counter(row.label for page in built.pages() for row in page) == quotas and not built.warnings
    assert not any(prompt.keywords for each in writer.requests for prompt, _ in each.demonstrations)


def test_a_fresh_synthesizer_that_replays_the_records_draws_the_same_next_chunk():
    chunks = finished(begun(Learning, per_label=12)[0])
    assert len(chunks) > 3
    for count in range(len(chunks)):
        fresh, _ = begun(Learning, per_label=12)
        for chunk in chunks[:count]:
            fresh.replay(chunk.record)
        assert fresh.draw(8, lambda: None) == fresh.draw(8, lambda: None) == chunks[count]


def test_a_writer_s_keywords_take_turns_unless_they_are_excluded_and_it_sees_each_sound_text():
    synthesizer, writer = begun(partial(Learning, scripted=["…"]), per_label=9, constraints={"exclude": ["aword"]})
    samples = samples_of(synthesizer)
    used = Counter(word for each in writer.requests if each.label == "sky" for word in each.prompt.keywords)
    assert len(used) == 9 and "aword" not in used and max(used.values()) - min(used.values()) <= 1
    assert {(each.condition, each.completion) for each in samples} <= set(writer.observed)
    assert ("sky", "…") not in writer.observed


def test_another_seed_gives_other_rows_and_test_rows_change_nothing():
    def texts(**fields):
        return [each.completion for each in samples_of(begun(PlainWriter, **fields)[0])]

    assert texts(test=[{"text": "war army tank", "label": "sky"}]) == texts()
    assert not set(texts(seed=1)) & set(texts())


def test_values_of_vary_are_asked_for_and_spread_evenly_though_drafts_are_dropped():
    vary = {"tone": ["angry", "calm", "polite"], "age": ["old", "young"]}
    samples = samples_of(begun(partial(PlainWriter, scripted=["", "a star", ""]), vary=vary)[0])
    for name, each in (("tone", 2), ("age", 3)):
        assert set(Counter((row.condition, row.metadata[name]) for row in samples).values()) == {each}
    assert all(f"Tone: {row.metadata['tone']}. Age: {row.metadata['age']}." in row.prompt for row in samples)


def test_a_label_that_cannot_be_filled_is_given_up_and_never_padded():
    synthesizer, _ = begun(partial(PlainWriter, scripted=repeat("one word too many")), constraints={"max_words": 3})
    assert Counter(each.condition for each in samples_of(synthesizer)) == {"sea": 6}
    tally = synthesizer.tally()
    assert list(tally.stopped) == ["sky"] and "could be used" in tally.stopped["sky"]
    assert tally.removed["sky"]["max_words"] == tally.drawn["sky"] < 60


@pytest.mark.parametrize("batch_size", [8, 64])
def test_a_text_that_repeats_an_example_or_an_earlier_text_is_no_row(batch_size):
    long = "moon star orbit planet rocket moon orbit star planet orbit rocket star"
    drafts = ["moon star orbit", long, "star\tstar  star", "planet rocket", long.upper(), f"{long} moon"]
    examples = [{"text": "Moon, star, orbit!", "label": "sky"}]
    fields = {"examples": examples, "mask": False, "per_label": 8, "batch_size": batch_size}
    synthesizer, _ = begun(partial(PlainWriter, scripted=drafts), **fields)
    texts = {each.completion for each in samples_of(synthesizer) if not each.completion[-1].isdigit()}
    assert texts == {long, "star star star", "planet rocket"}
    assert synthesizer.tally().removed["sky"] == {"duplicate": 2, "near_duplicate": 1}


def test_a_record_that_plans_and_fills_rows_from_a_reserve_is_taken_up():
    """As those of 0.5.0 to 0.7.0 do."""
    drafts = [{"label": "sky", "words": [], "text": text, "fault": None, "perplexity": 2} for text in ("one", "two")]
    synthesizer, writer = begun(partial(Learning, scripted=["one"]), per_label=3)
    for record in (
        {"lexicons": ["old"], "candidates": drafts, "chosen": {"sky": {"0": 1}}},
        {"lexicons": None, "candidates": [], "chosen": {"sky": {"2": 0}}},
    ):
        synthesizer.replay(json.dumps(record).encode())
    samples = samples_of(synthesizer)
    assert [each.index for each in samples] == [2, 3, 4, 5]
    assert [each.sample_index for each in samples if each.condition == "sky"] == [1]
    assert synthesizer.tally().removed["sky"] == {"duplicate": 1} and writer.requests[0].prompt.keywords == ["old"]
