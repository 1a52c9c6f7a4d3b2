"""A generate job's samples are stored as they finish, before their chunk does."""

import pytest

from pplm.errors import Unavailable
from pplm.store.queue import leases, phases
from tests.support.stack import fake_sample

pytestmark = pytest.mark.both_databases

RAGGED = {"decoding": {"max_new_tokens": 30, "stop": [" "]}, "samples_per_prompt": 3, "batch_size": 9}


@pytest.fixture
def after_first_store(monkeypatch):
    def arrange(action):
        add, done = phases.add_samples, []

        def add_and_act(*arguments):
            add(*arguments)
            if not done:
                done.append(True)
                action()

        monkeypatch.setattr(phases, "add_samples", add_and_act)
        monkeypatch.setattr("pplm_workers.step._SECONDS_BETWEEN_STORES", 0)

    return arrange


def test_a_cancel_keeps_the_samples_that_had_finished_and_a_resume_adds_the_rest(stack, after_first_store):
    expected, job_id = stack.samples(stack.run(**RAGGED)), stack.submit(**RAGGED)
    after_first_store(lambda: stack.http.post(f"/v1/jobs/{job_id}/cancel"))
    stack.work()
    job, kept = stack.job(job_id), stack.samples(job_id)
    assert job["status"] == "cancelled" and 0 < len(kept) == job["progress"]["done"] < len(expected)
    assert all(sample in expected for sample in kept)
    stack.http.post(f"/v1/jobs/{job_id}/resume")
    stack.work()
    assert (stack.job(job_id)["progress"]["done"], stack.samples(job_id)) == (len(expected), expected)


def test_a_store_whose_answer_is_lost_is_not_counted_twice(stack, after_first_store):
    def lose_answer():
        raise Unavailable("away")

    after_first_store(lose_answer)
    job = stack.job(job_id := stack.run(**RAGGED))
    assert (job["status"], job["progress"]["done"], len(stack.samples(job_id))) == ("succeeded", 18, 18)


def test_a_retry_changes_no_stored_sample_and_the_job_ends_only_after_its_last_chunk(stack):
    job_id, database = stack.submit(prompts=["A", "B"]), stack.database
    stack.work(1)
    first, second = (leases.claim(database, stack.worker.claimant) for _ in range(2))
    phases.add_samples(database, first, [fake_sample(0, "first"), fake_sample(1, "first")], 1.0)
    phases.complete_chunk(database, second, [fake_sample(2), fake_sample(3)], 1.0)
    assert leases.claim(database, stack.worker.claimant) is None
    phases.complete_chunk(database, first, [fake_sample(0, "again"), fake_sample(1, "again")], 1.0)
    stack.work()
    assert stack.job(job_id)["status"] == "succeeded"
    assert [each["completion"] for each in stack.samples(job_id)] == ["first", "first", " text", " text"]
