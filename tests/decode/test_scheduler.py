"""Refilling a batch, and chunks of several jobs in one."""

from dataclasses import replace

import pytest
import torch

from pplm.catalog.resolve import GivenAttributes, resolve
from pplm.decode.scheduler import Scheduler, Ticket
from pplm.errors import PplmError
from pplm.jobs.generate.generation import Generation
from pplm.spec.job import NewJob
from pplm.spec.parsing import parse
from pplm.steering.base import LogitsProcessor
from tests.support.models import WORDS, bag_term, decode, every_kind_of_sequence, make_sequence, tiny_backbone

SKY = [{"name": "sky", "attributes": [{"words": WORDS}]}]


def generation(**spec):
    spec = parse(NewJob, {"spec": {"prompts": ["The lake"], "conditions": SKY, "seed": 1, **spec}}).spec
    return Generation(tiny_backbone("llama"), spec, resolve(spec, GivenAttributes([]), None))


def submitted(scheduler, sequences, scored=None):
    scheduler.submit(tickets := [Ticket(each, scored or {}, lambda _: None) for each in sequences])
    return tickets


def ragged(backbone, lengths):
    return [
        make_sequence(backbone, stream=str(at), max_new_tokens=n, stop_at_eos=False) for at, n in enumerate(lengths)
    ]


def steps_to_finish(scheduler):
    steps = []
    scheduler.run(lambda: steps.append(scheduler._live()))
    return steps


def test_a_refilled_batch_gives_the_texts_of_one_wide_batch():
    backbone = tiny_backbone("llama")
    sequences, scored = every_kind_of_sequence(backbone)
    sequences = [each for each in sequences if each.steering.method == "adaptive"][::2]
    tickets = submitted(scheduler := Scheduler(backbone, 5), sequences, scored)
    assert max(steps_to_finish(scheduler)) == 5
    for ticket, text in zip(tickets, decode(backbone, sequences, scored), strict=True):
        assert (ticket.output.token_ids, ticket.output.gradient_steps) == (text.token_ids, text.gradient_steps)
        assert ticket.output.scores.attributes == pytest.approx(text.scores.attributes, abs=1e-3)


@pytest.mark.parametrize(("can_join", "steps"), [(True, range(30, 50)), (False, [90])])
def test_short_texts_do_not_wait_for_long_ones_where_caches_can_be_joined(monkeypatch, can_join, steps):
    backbone = tiny_backbone()
    monkeypatch.setattr(backbone, "can_join", can_join)
    submitted(scheduler := Scheduler(backbone, 4), ragged(backbone, [30, 2, 2, 2] * 3))
    assert len(steps_to_finish(scheduler)) in steps


def test_steered_chats_that_join_later_share_the_prefix_and_one_steered_pass(monkeypatch):
    backbone, probes = tiny_backbone("llama"), []
    sky = [bag_term(backbone, WORDS)]
    sequences = [
        make_sequence(backbone, f"{'1' * 100}{at}", sky, None, str(at), max_new_tokens=n)
        for at, n in enumerate([9, 2, 3] * 3)
    ]
    expected, probe = [decode(backbone, [each])[0].token_ids for each in sequences], backbone.probe
    monkeypatch.setattr(
        backbone, "probe", lambda cache, *rest: probes.append(cache.shared_slots) or probe(cache, *rest)
    )
    tickets = submitted(scheduler := Scheduler(backbone, 3), sequences)
    assert len(steps_to_finish(scheduler)) >= len(probes) and probes.count(101) > len(probes) / 2
    assert [each.output.token_ids for each in tickets] == expected


def test_a_text_that_overflows_ends_alone():
    class Overflowing(LogitsProcessor):
        def process(self, plain, logits):
            return logits * torch.nan

    backbone = tiny_backbone()
    sound, other = ragged(backbone, [6, 6])
    tickets = submitted(scheduler := Scheduler(backbone, 2), [replace(other, processors=[Overflowing]), sound])
    scheduler.run()
    assert tickets[0].output.has_overflowed
    assert tickets[1].output.token_ids == decode(backbone, [sound])[0].token_ids
    with pytest.raises(PplmError, match="overflowed"):
        scheduler.decode([tickets[0].sequence])


def test_jobs_share_a_batch_and_their_equal_attributes_and_one_can_be_cancelled():
    jobs = [generation(seed=seed, samples_per_prompt=2, decoding={"max_new_tokens": 6 + seed}) for seed in range(3)]
    assert len({model for job in jobs for model in job.attributes.models.values()}) == 1
    scheduler = Scheduler(jobs[0].backbone, 8)
    runs = [job.start([(0, 2)], scheduler) for job in jobs]
    scheduler.step()
    assert scheduler.room == 2
    runs[1].cancel()
    scheduler.run()
    assert [run.is_done for run in runs] == [True] * 3 and not runs[1].samples
    for job, run in zip(jobs[::2], runs[::2], strict=True):
        alone = job.run([(0, 2)], 2).samples
        assert [each.token_ids for each in run.result().samples] == [each.token_ids for each in alone]


def test_a_text_so_far_only_grows_and_never_shows_part_of_a_stop_string():
    whole = generation(decoding={"max_new_tokens": 30, "stop_at_eos": False}).run([(0, 1)], 1).samples[0].completion
    job = generation(decoding={"max_new_tokens": 30, "stop_at_eos": False, "stop": [whole[20:32]]})
    run, seen = job.start([(0, 1)], scheduler := Scheduler(job.backbone, 1)), [""]
    while not run.is_done:
        scheduler.step()
        seen.append(run.texts_so_far()[0])
    assert seen[-1] == whole[:20] and len(set(seen)) > 3
    assert all(seen[-1].startswith(each) for each in seen)


@pytest.mark.parametrize(("decoding", "chunks"), [({}, 16), ({"min_new_tokens": 40}, 64), ({"stop_at_eos": False}, 64)])
def test_a_chunk_is_several_batches_where_texts_may_end_early(decoding, chunks):
    assert len(generation(samples_per_prompt=128, batch_size=2, decoding=decoding).plan().chunks) == chunks
