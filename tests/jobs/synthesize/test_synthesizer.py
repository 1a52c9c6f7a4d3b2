"""The synthesizer with a writer that has no model, and can do nothing but write."""

import json
from collections import Counter
from functools import partial
from itertools import repeat
from random import Random

import pytest

from pplm.jobs.synthesize.dataset import build_synthesized
from pplm.jobs.synthesize.spec import SynthesizeSpec
from tests.support.synthesis import CHAT_TASK, PlainWriter, begun, samples_of


class Learning(PlainWriter):
    """It offers the keywords that it noted, and remembers what it was told."""

    def prepare(self, examples, batch_size, raise_if_cancelled):
        return [f"{letter}word" for letter in "abcdefghij"]

    def study(self, notes, examples, counted):
        self.observed = []
        return {label: dict.fromkeys(notes, 1.0) for label in examples}

    def observe(self, earlier):
        self.observed = [(label, text) for label, texts in earlier.items() for text in texts]

    def _text(self, request):
        text = super()._text(request)
        return text + str(len(self.observed)) * text[-1:].isdigit()


def test_a_writer_that_only_writes_is_enough_for_a_dataset():
    job, writer = begun(PlainWriter, per_label=(quotas := {"sky": 11, "sea": 4}))
    samples = samples_of(job)
    assert [each.index for each in samples] == list(range(15)) and len({each.completion for each in samples}) == 15
    spec = SynthesizeSpec.model_validate(CHAT_TASK | {"per_label": quotas})
    built = build_synthesized(spec, "job", samples, job.tally(), lambda: None)
    assert Counter(row.label for page in built.pages() for row in page) == quotas and not built.warnings
    assert not any(prompt.keywords for each in writer.requests for prompt, _ in each.demonstrations)


@pytest.mark.parametrize("seed", range(6))
def test_the_rows_are_the_same_whichever_workers_take_the_chunks_and_in_any_order(seed):
    fields, draw, widest = {"per_label": 90, "constraints": {"exclude": ["0.1"]}}, Random(seed), 0
    job, _ = begun(Learning, **fields)
    while not job.is_written:
        if draw.random() < 0.3:
            job.restart(begun(Learning, **fields)[1])
        widest = max(widest, len(job.pending))
        job.advance(draw.randrange(len(job.pending) + bool(job.step.stored)) if job.pending else 0)
    assert widest >= 8 and samples_of(job) == samples_of(begun(Learning, **fields)[0])


def test_a_worker_that_joins_late_reads_no_earlier_chunk():
    job, _ = begun(Learning, per_label=200)
    while len(job.step.made) < 200 or not job.pending:
        job.advance()
    job.restart(begun(Learning, per_label=200)[1])
    job.step.records = {at: each for at, each in job.step.records.items() if at in (1, 2, job.pending[0][1][0][0])}
    job.step.made = None
    job.step.number, chunk = job.pending[0]
    assert json.loads(job.pipeline.run(chunk, job.step).checkpoint)["candidates"]


def test_a_writer_s_keywords_take_turns_unless_they_are_excluded_and_it_sees_the_rows_so_far():
    job, writer = begun(partial(Learning, scripted=["…"]), per_label=9, constraints={"exclude": ["aword"]})
    samples = samples_of(job)
    used = Counter(word for each in writer.requests if each.label == "sky" for word in each.prompt.keywords)
    assert len(used) == 9 and "aword" not in used and max(used.values()) - min(used.values()) <= 1
    assert writer.observed and set(writer.observed) <= {(each.condition, each.completion) for each in samples}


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
    job, _ = begun(partial(PlainWriter, scripted=repeat("one word too many")), constraints={"max_words": 3})
    assert Counter(each.condition for each in samples_of(job)) == {"sea": 6}
    tally = job.tally()
    assert list(tally.stopped) == ["sky"] and "could be used" in tally.stopped["sky"]
    assert tally.removed["sky"]["max_words"] == tally.drawn["sky"] < 60


@pytest.mark.parametrize("batch_size", [8, 64])
def test_a_text_that_repeats_an_example_or_an_earlier_text_is_no_row(batch_size):
    long = "moon star orbit planet rocket moon orbit star planet orbit rocket star"
    drafts = ["moon star orbit", long, "star\tstar  star", "planet rocket", long.upper(), f"{long} moon"]
    examples = [{"text": "Moon, star, orbit!", "label": "sky"}]
    fields = {"examples": examples, "mask": False, "per_label": 8, "batch_size": batch_size}
    job, _ = begun(partial(PlainWriter, scripted=drafts), **fields)
    texts = {each.completion for each in samples_of(job) if not each.completion[-1].isdigit()}
    assert texts == {long, "star star star", "planet rocket"}
    assert job.tally().removed["sky"] == {"duplicate": 2, "near_duplicate": 1}
