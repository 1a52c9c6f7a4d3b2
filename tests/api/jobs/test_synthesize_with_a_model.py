"""A `synthesize` job with the real synthesizer."""

import pytest

import pplm
from pplm.store.queue import leases
from pplm.store.queue.leases import LeaseLost
from pplm_workers.worker import Worker
from tests.support.fake_writer import FakeWriter, use_fake_writer
from tests.support.synthesis import CHAT, CHAT_TASK, tiny_chat_model


def submit(stack, **spec):
    return stack.http.post("/v1/jobs", json={"kind": "synthesize", "spec": CHAT_TASK | spec}).json["id"]


def without_job(rows):
    return [row | {"job": None} for row in rows]


@pytest.mark.slow
def test_lost_leases_other_workers_and_a_cancel_leave_the_rows_that_the_library_gives(make_stack, database_url):
    stack = make_stack(database_url=database_url, models=(CHAT,))
    with tiny_chat_model():
        expected = pplm.synthesize(CHAT_TASK, device="cpu")
        path = f"/v1/jobs/{(job_id := submit(stack))}"
        while not (done := stack.job(job_id)["progress"]["done"]):
            stack.work(1)
        assert done < 12

        lease = leases.claim(stack.database, stack.worker.claimant)
        late = stack.worker.handler.run(lease, lambda: None)
        stack.http.post(f"{path}/cancel"), stack.http.post(f"{path}/resume")
        Worker(stack.settings, stack.database, stack.broker).work()
        with pytest.raises(LeaseLost):
            late()
        stack.work()
    job = stack.job(job_id)
    assert (job["status"], len(expected), job["result"]["report"]) == ("succeeded", 12, expected.report)
    assert without_job(stack.rows(job)) == without_job(row.model_dump() for row in expected)


def test_a_model_that_turns_out_to_have_no_chat_template_fails_the_job_in_words(make_stack):
    job_id = submit(stack := make_stack(), model=stack.model)
    stack.work()
    assert "chat template" in stack.job(job_id)["error"]["detail"]


@pytest.mark.slow
def test_many_jobs_that_take_turns_set_up_once_and_leave_nothing_held(make_stack, monkeypatch):
    stack, made = make_stack(), []
    use_fake_writer(monkeypatch)
    begin = FakeWriter.__init__
    monkeypatch.setattr(FakeWriter, "__init__", lambda *given: made.append(begin(*given)))
    ids = [submit(stack, model=stack.model, seed=seed, per_label=2) for seed in range(12)]
    stack.work(12)
    stack.http.post(f"/v1/jobs/{ids.pop(0)}/cancel")
    stack.work()
    assert {stack.job(each)["status"] for each in ids} == {"succeeded"}
    assert len(made) == 12 and not stack.worker.handler._kept
