"""The list of workers, why a job waits, and the metrics."""

import pytest
from prometheus_client.parser import text_string_to_metric_families

from pplm.store.queue import leases, workers

pytestmark = pytest.mark.both_databases


def announce(stack, seconds=60, **changes):
    workers.announce(stack.database, stack.worker.profile.model_copy(update=changes), seconds)


def metrics(stack):
    families = text_string_to_metric_families(stack.http.get("/metrics").text)
    return {" ".join([each.name, *each.labels.values()]): each.value for family in families for each in family.samples}


def test_live_workers_are_listed_with_what_they_do(stack):
    announce(stack), announce(stack), announce(stack, name="idle"), announce(stack, -1, name="silent")
    job_id = stack.submit()
    leases.claim(stack.database, stack.worker.claimant)
    busy, idle = stack.http.get("/v1/workers").json["items"]
    assert (busy["step"]["job"], busy["step"]["phase"], busy["device"]) == (job_id, "prepare", "cpu")
    assert (idle["name"], idle["step"], idle["models"]) == ("idle", None, list(stack.settings.models))


def test_a_job_that_no_live_worker_can_take_says_why(stack):
    job_id = stack.submit()
    assert stack.job(job_id)["waiting"].startswith("No worker is alive.")
    announce(stack, models=["other"])
    assert stack.job(job_id)["waiting"].startswith(f"No live worker serves {stack.model}.")
    announce(stack, device="cuda:1")
    assert stack.job(job_id)["waiting"] is None
    stack.work(2)
    (job,) = stack.http.get("/v1/jobs").json["items"]
    assert job["waiting"].startswith("The job began on cpu") and job["progress"]["eta_seconds"] is None
    assert stack.http.post(f"/v1/jobs/{job_id}/cancel").json["waiting"] is None


def test_metrics_count_jobs_samples_workers_and_requests(stack):
    before = metrics(stack)
    assert before["pplm_jobs failed"] == before["pplm_samples_stored"] == 0
    stack.run(), stack.submit(model="gpt2"), stack.http.get("/made/up")
    announce(stack, models=[stack.model])
    found = metrics(stack)
    expected = {
        "pplm_database_up": 1,
        "pplm_jobs succeeded": 1,
        "pplm_jobs queued": 1,
        "pplm_jobs_waiting": 1,
        "pplm_samples_stored": 6,
        "pplm_tokens_stored": 30,
        "pplm_samples_to_make openai-community/gpt2": 6,
        "pplm_workers idle": 1,
    }
    assert {key: found[key] for key in expected} == expected
    for key, count in (("pplm_request_seconds_count submit_job 202", 2), ("pplm_request_seconds_count none 404", 1)):
        assert found[key] - before.get(key, 0) == count


def test_metrics_say_that_the_database_is_down(make_stack, postgres):
    stack = make_stack(database_url=postgres.new_database())
    postgres.stop()
    try:
        found = metrics(stack)
    finally:
        postgres.start()
    assert found["pplm_database_up"] == 0 and "pplm_jobs_waiting" not in found
