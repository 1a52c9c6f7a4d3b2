"""How a worker settles a step when things go wrong."""

import sqlite3
from contextlib import closing

import pytest
import torch

from pplm.errors import Unavailable
from pplm.jobs.generate.generation import Generation
from pplm.models import loading
from pplm.models.pretrained.causal import CausalBackbone
from pplm.store.queue import declines, leases, phases
from pplm.store.queue.fleet import MAX_FAILURES
from tests.support.servers import wait_for


def before_decoding(monkeypatch, action):
    run = Generation.run
    monkeypatch.setattr(
        Generation, "run", lambda self, chunk, size, check, *rest: action(check) or run(self, chunk, size, check, *rest)
    )


def test_a_job_that_runs_out_of_memory_succeeds_with_a_warning_and_keeps_its_batch_size(stack, monkeypatch):
    start = CausalBackbone.start
    monkeypatch.setattr(
        CausalBackbone,
        "start",
        lambda self, rows, *rest: torch.empty(2**58) if len(rows) > 2 else start(self, rows, *rest),
    )
    job = stack.job(stack.run(prompts=["A"], conditions=[{"name": "plain"}], samples_per_prompt=8, batch_size=4))
    assert (job["status"], job["progress"]["done"], job["resolved"]["batch_size"]) == ("succeeded", 8, 4)
    (warning,) = job["warnings"]
    assert "in batches of 2" in warning


def test_a_prompt_that_is_too_long_fails_the_job_before_any_generation(stack):
    job = stack.job(stack.run(prompts=["A", {"id": "essay", "text": "1" * 200}]))
    assert (job["status"], job["progress"]["done"], job["error"]["code"]) == ("failed", 0, "invalid_input")
    assert job["error"]["errors"][0]["field"] == "spec.prompts[1]"
    assert '"essay"' in job["error"]["detail"]


def test_a_model_that_does_not_load_fails_its_job_and_resume_finishes_it(make_stack, tmp_path, tiny_model):
    (folder := tmp_path / "model").mkdir()
    stack = make_stack(models=(str(folder),))
    job_id = stack.run(model=str(folder))
    assert stack.job(job_id)["error"]["code"] == "model_unavailable"
    folder.rmdir()
    folder.symlink_to(tiny_model)
    stack.http.post(f"/v1/jobs/{job_id}/resume")
    stack.work()
    assert stack.job(job_id)["status"] == "succeeded"


def test_a_model_is_loaded_once_for_many_jobs(stack, monkeypatch):
    loads, load = [], loading.load_backbone
    monkeypatch.setattr(loading, "load_backbone", lambda *arguments: loads.append(arguments) or load(*arguments))
    assert [stack.job(stack.run())["status"] for _ in range(2)] == ["succeeded"] * 2
    assert len(loads) == 1


@pytest.mark.both_databases
@pytest.mark.slow
def test_an_unexpected_error_is_retried_and_then_fails_the_job_with_its_cause(stack, monkeypatch):
    tries = []
    before_decoding(monkeypatch, lambda _: tries.append(1) or 1 / 0)
    job_id = stack.submit(batch_size=6)
    wait_for(lambda: stack.work() or stack.job(job_id)["status"] == "failed")
    assert len(tries) == MAX_FAILURES
    assert "ZeroDivisionError" in stack.job(job_id)["error"]["detail"]


@pytest.mark.slow
def test_a_cancel_reaches_a_worker_in_the_middle_of_a_chunk(stack, monkeypatch):
    job_id = stack.submit()
    before_decoding(monkeypatch, lambda check: stack.http.post(f"/v1/jobs/{job_id}/cancel") and wait_for(check, 30))
    monkeypatch.setattr(declines, "decline", lambda *_: pytest.fail("the worker never noticed"))
    stack.work()
    assert (stack.job(job_id)["status"], stack.samples(job_id)) == ("cancelled", [])


def test_a_stopping_worker_hands_its_chunk_back(stack, monkeypatch):
    job_id = stack.submit(batch_size=6)
    before_decoding(monkeypatch, lambda _: stack.worker.stopping.set())
    stack.work(2)
    assert stack.samples(job_id) == []
    assert leases.claim(stack.database, stack.worker.claimant).chunk == 1


@pytest.mark.both_databases
@pytest.mark.parametrize(("priority", "gives_way"), [(1, True), (0, False)])
def test_a_long_prepare_gives_way_to_a_more_urgent_job_only(stack, monkeypatch, priority, gives_way):
    monkeypatch.setattr("pplm_workers.worker.PREPARE_SECONDS", 0)
    job_id, plan, others = stack.submit(), Generation.plan, [priority]
    monkeypatch.setattr(
        Generation, "plan", lambda self, check: (others and stack.submit(others.pop()), plan(self, check))[1]
    )
    stack.work(1)
    assert ("batch_size" not in stack.job(job_id)["resolved"]) == gives_way
    stack.work()
    assert stack.job(job_id)["status"] == "succeeded"


def test_a_finished_chunk_waits_for_the_database_and_is_not_decoded_again(stack, monkeypatch):
    decoded, outages, complete = [], [Unavailable("away")], phases.complete_chunk

    def flaky(*arguments):
        if outages:
            raise outages.pop()
        complete(*arguments)

    before_decoding(monkeypatch, lambda _: decoded.append(1))
    monkeypatch.setattr(phases, "complete_chunk", flaky)
    assert stack.job(stack.run(batch_size=6))["status"] == "succeeded"
    assert (decoded, outages) == ([1], [])


def test_whatever_was_not_done_as_asked_is_a_warning(stack, monkeypatch):
    job_id = stack.submit(steering={"method": "original", "decay": True}, selection={"max_perplexity": 1})
    stack.work(2)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 999)
    stack.work()
    decay, threads, *short = stack.job(job_id)["warnings"]
    assert "decay" in decay and "threads 999" in threads
    assert [warning[:26] for warning in short] == ['3 of 3 samples of "plain" ', '3 of 3 samples of "sky" mi']
    assert stack.job(job_id)["result"]["conditions"]["sky"]["shortfall"] == {"max_perplexity": 3}


def test_the_embedded_queue_forgets_delivered_messages_only(stack):
    stack.submit(), stack.submit()
    with closing(sqlite3.connect(stack.settings.home / "queue.db", isolation_level=None)) as queue:
        queue.execute("UPDATE kombu_message SET visible = 0 WHERE id = 1")
        stack.broker.prune()
        assert queue.execute("SELECT id FROM kombu_message").fetchall() == [(2,)]
