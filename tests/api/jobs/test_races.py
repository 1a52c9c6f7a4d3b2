"""Requests and workers that act on one job at the same moment, on both databases."""

import random
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier, Event

import pytest

from pplm.errors import NotFound
from pplm.store.queue import jobs
from pplm.store.results import samples
from tests.support.stack import job_body

pytestmark = pytest.mark.both_databases


def at_once(actions):
    start = Barrier(len(actions))
    with ThreadPoolExecutor(len(actions)) as pool:
        return list(pool.map(lambda action: (start.wait(), action())[1], actions))


def request(stack, method, path, **options):
    return lambda: stack.app.test_client().open(path, method=method, **options)


@pytest.mark.slow
def test_one_key_makes_one_job_and_refuses_every_other_body(stack):
    for key in "abcde":
        bodies, headers = [job_body(stack.model, seed=at % 2) for at in range(8)], {"Idempotency-Key": key}
        replies = at_once([request(stack, "POST", "/v1/jobs", json=body, headers=headers) for body in bodies])
        assert [reply.status_code for reply in replies] in ([202, 409] * 4, [409, 202] * 4)
        assert len({reply.json["id"] for reply in replies if reply.status_code == 202}) == 1
    assert len(stack.http.get("/v1/jobs").json["items"]) == 5


@pytest.mark.slow
def test_cancels_and_resumes_under_a_running_worker_change_no_sample(stack):
    expected, job_id = stack.samples(stack.run(samples_per_prompt=6)), stack.submit(samples_per_prompt=6)
    calm = Event()

    def meddle(seed):
        draw, statuses = random.Random(seed), set()
        for _ in range(30):
            action = draw.choice(["cancel", "resume", "resume"])
            statuses.add(request(stack, "POST", f"/v1/jobs/{job_id}/{action}")().status_code)
            calm.wait(draw.uniform(0, 0.03))
        return statuses

    def work():
        while not calm.wait(0.001):
            stack.work()

    with ThreadPoolExecutor(1) as pool:
        worker = pool.submit(work)
        try:
            statuses = at_once([lambda: meddle(0), lambda: meddle(1)])
        finally:
            calm.set()
        worker.result()
    stack.http.post(f"/v1/jobs/{job_id}/resume")
    stack.work()
    assert set().union(*statuses) <= {200, 409}
    assert (stack.job(job_id)["status"], stack.samples(job_id)) == ("succeeded", expected)


@pytest.mark.slow
def test_of_a_delete_and_a_resume_exactly_one_wins(stack):
    for _ in range(15):
        path = f"/v1/jobs/{stack.submit()}"
        stack.http.post(f"{path}/cancel")
        actions = [("DELETE", ""), ("POST", "/resume"), ("GET", "/spec"), ("GET", "/samples")]
        deleted, resumed, *read = at_once([request(stack, method, path + rest) for method, rest in actions])
        after = stack.http.get(path).status_code
        assert (deleted.status_code, resumed.status_code, after) in ((204, 404, 404), (409, 200, 200))
        assert {reply.status_code for reply in read} <= {200, 404}


def test_a_job_deleted_under_its_worker_leaves_the_worker_well(stack, monkeypatch, caplog):
    job_id, get_inputs = stack.submit(), jobs.get_inputs

    def deleting(*arguments):
        found = get_inputs(*arguments)
        if arguments[1] == job_id:
            jobs.cancel_job(stack.database, job_id), jobs.delete_job(stack.database, job_id)
        return found

    monkeypatch.setattr(jobs, "get_inputs", deleting)
    assert stack.job(stack.run())["status"] == "succeeded"
    assert stack.job(job_id)["code"] == "not_found" and "ERROR" not in caplog.text


def test_an_export_whose_job_is_deleted_breaks_off_and_does_not_look_whole(stack, monkeypatch):
    job_id, find_job = stack.run(), samples.find_job

    def deleting(*arguments):
        found = find_job(*arguments)
        jobs.delete_job(stack.database, job_id)
        return found

    monkeypatch.setattr(samples.limits, "PAGE", 2)
    monkeypatch.setattr(samples, "find_job", deleting)
    pages = samples.read_in_order(stack.database, job_id, 6)
    assert len(next(pages)) == 2
    with pytest.raises(NotFound):
        next(pages)
