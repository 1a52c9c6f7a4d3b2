"""A job's life through the routes, with a real worker, on both databases."""

import csv
import io
import json
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pyarrow.parquet as pq
import pytest

import pplm
from pplm.errors import Unavailable
from pplm.models.linear import CAN_PACK
from pplm_api.services import EXPORTS
from tests.support.stack import job_body

pytestmark = pytest.mark.both_databases


def test_a_job_shows_progress_and_samples_as_it_runs(stack):
    response = stack.http.post("/v1/jobs", json={**job_body(stack.model), "name": "lakes", "metadata": {"team": "é"}})
    url = response.headers["Location"]
    job = stack.http.get(url).json
    assert (response.status_code, job) == (202, response.json)
    assert (job["status"], job["name"], job["metadata"], job["started_at"]) == ("queued", "lakes", {"team": "é"}, None)
    assert job["progress"] == {"done": 0, "total": 6, "unit": "samples", "eta_seconds": None}
    assert job["created_at"].endswith("Z")
    assert abs(datetime.fromisoformat(job["created_at"]) - datetime.now(UTC)) < timedelta(minutes=5)

    stack.work(2)
    job, page = stack.http.get(url).json, stack.http.get(f"{url}/samples").json
    assert (job["status"], job["progress"]["done"], len(page["items"]), page["done"]) == ("running", 2, 2, False)
    assert job["progress"]["eta_seconds"] >= 0
    assert stack.http.get(f"{url}/samples?after={page['next']}").json == {**page, "items": []}

    stack.work()
    job, rest = stack.http.get(url).json, stack.http.get(f"{url}/samples?after={page['next']}").json
    assert (job["status"], job["error"], job["warnings"], rest["done"]) == ("succeeded", None, [], True)
    assert sorted(sample["index"] for sample in page["items"] + rest["items"]) == list(range(6))
    assert not stack.http.get(f"{url}/samples?limit=5").json["done"]
    assert job["result"]["conditions"] == {"plain": {"samples": 3, "accepted": 3}, "sky": {"samples": 3, "accepted": 3}}


def test_a_job_records_what_repeats_it(stack):
    first = stack.run(seed=None, batch_size=None)
    spec, resolved = stack.http.get(f"/v1/jobs/{first}/spec").json, stack.job(first)["resolved"]
    assert (spec["seed"], spec["batch_size"]) == (resolved["seed"], resolved["batch_size"])
    dtype = "int8" if CAN_PACK else "float32"
    assert (resolved["device"], resolved["dtype"], list(resolved["attributes"])) == ("cpu", dtype, ["sky"])
    assert resolved["tokens_per_second"] > 0 and resolved["versions"]["pplm"] == pplm.__version__
    assert stack.samples(stack.run(**spec)) == stack.samples(first)
    assert [sample.model_dump() for sample in pplm.generate(spec, device="cpu")] == stack.samples(first)


def test_every_export_format_holds_the_samples_in_index_order(stack):
    job_id = stack.run()
    expected = stack.samples(job_id)

    def export(form):
        with stack.http.get(f"/v1/jobs/{job_id}/export?format={form}") as response:
            assert response.headers["Content-Disposition"] == f"attachment; filename={job_id}.{form}"
            return response.data

    assert [json.loads(line) for line in export("jsonl").splitlines()] == expected
    assert pq.read_table(io.BytesIO(export("parquet")))["completion"].to_pylist() == [s["completion"] for s in expected]
    rows = csv.DictReader(io.StringIO(export("csv").decode(), newline=""))
    assert [json.loads(row["token_ids"]) for row in rows] == [sample["token_ids"] for sample in expected]


def test_paused_exports_are_capped_and_give_their_place_back(make_stack):
    stack = make_stack()
    url = f"/v1/jobs/{stack.run()}/export"
    paused = [stack.http.get(url) for _ in range(EXPORTS)]
    assert stack.http.get(url).json["code"] == "too_many_requests"
    paused[0].close()
    assert stack.http.get(url).status_code == 200


def test_cancel_keeps_samples_resume_completes_them_and_delete_removes_them(stack):
    job_id = stack.submit()
    url = f"/v1/jobs/{job_id}"
    stack.work(2)
    assert stack.http.delete(url).json["code"] == "job_active"
    cancelled = stack.http.post(f"{url}/cancel").json
    assert cancelled["status"] == "cancelled" and cancelled["cancel_requested_at"] and cancelled["finished_at"]
    assert stack.http.post(f"{url}/cancel").json == cancelled
    stack.work()
    assert stack.http.get(f"{url}/samples").json["done"]
    assert stack.http.get(f"{url}/export").status_code == 409
    assert len(stack.http.get(f"{url}/export?partial=true").data.splitlines()) == 2

    assert stack.http.post(f"{url}/resume").json["status"] == "queued"
    stack.work()
    other = stack.run()
    assert stack.samples(job_id) == stack.samples(other)
    assert [stack.http.post(f"{url}/{action}").status_code for action in ("cancel", "resume")] == [409, 409]
    assert [stack.http.delete(url).status_code for _ in range(2)] == [204, 404]
    with stack.database.read() as connection:
        assert connection.exec_driver_sql("SELECT count(*) FROM samples").scalar() == len(stack.samples(other))


def test_an_idempotency_key_gives_one_job_even_in_a_race(stack):
    def post(body):
        return stack.app.test_client().post("/v1/jobs", json=body, headers={"Idempotency-Key": "k"})

    with ThreadPoolExecutor(6) as pool:
        responses = list(pool.map(post, [job_body(stack.model, seed=None)] * 6))
    assert len({(response.status_code, response.json["id"]) for response in responses}) == 1
    assert post(job_body(stack.model)).json["code"] == "idempotency_conflict"
    assert len(stack.http.get("/v1/jobs").json["items"]) == 1


def test_jobs_are_listed_newest_first_by_page_and_status(stack):
    ids = [stack.submit() for _ in range(3)]
    stack.http.post(f"/v1/jobs/{ids[1]}/cancel")

    def listed(query):
        page = stack.http.get(f"/v1/jobs?{query}").json
        return [job["id"] for job in page["items"]], page["next"]

    first, cursor = listed("limit=2&status=&after=")
    assert (first, listed(f"limit=2&after={cursor}")) == (ids[:0:-1], ([ids[0]], None))
    assert listed("status=cancelled&limit=1") == ([ids[1]], None)


def test_an_export_whose_first_read_meets_an_outage_is_to_be_tried_again(stack, monkeypatch):
    def away(*_):
        raise Unavailable("The database did not answer.", "database_unavailable")
        yield

    job_id = stack.run()
    monkeypatch.setattr("pplm.store.results.sample_search.read_in_order", away)
    assert {stack.http.get(f"/v1/jobs/{job_id}/export").status_code for _ in range(EXPORTS + 1)} == {503}
