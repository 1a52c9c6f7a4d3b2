"""A database that cannot grow: SQLite at its page limit, and PostgreSQL raising its own error for a full disk."""

import shutil
from contextlib import contextmanager

import pytest
from sqlalchemy import event

from pplm.store import room
from tests.support.stack import job_body

pytestmark = pytest.mark.both_databases

LARGE = {"text": "A", "metadata": {"notes": "x" * 16_000}}


@contextmanager
def full_sqlite(database):
    def limit(connection, _):
        (pages,) = connection.execute("PRAGMA page_count").fetchone()
        connection.execute(f"PRAGMA max_page_count = {pages + 1}")

    event.listen(database.engine, "connect", limit)
    database.engine.dispose()
    yield
    event.remove(database.engine, "connect", limit)
    database.engine.dispose()


@contextmanager
def full_postgresql(database):
    with database.write() as connection:
        run = connection.exec_driver_sql
        run("CREATE FUNCTION no_room() RETURNS trigger AS 'BEGIN RAISE disk_full; END' LANGUAGE plpgsql")
        for table in ("samples", "job_inputs", "workers"):
            run(f"CREATE TRIGGER no_room BEFORE INSERT ON {table} EXECUTE FUNCTION no_room()")
    yield
    with database.write() as connection:
        connection.exec_driver_sql("DROP FUNCTION no_room CASCADE")


def test_a_full_disk_is_a_clear_error_and_resume_finishes_the_job(stack):
    expected = stack.samples(stack.run(prompts=[LARGE] * 3))
    job_id = stack.submit(prompts=[LARGE] * 3)
    stack.work(2)
    with (full_sqlite if stack.database.sqlite_file else full_postgresql)(stack.database):
        stack.work()
        refused = stack.http.post("/v1/jobs", json=job_body(stack.model, prompts=[LARGE] * 3))
        job, ready = stack.job(job_id), stack.http.get("/readyz")
    assert (ready.status_code, ready.json["code"]) == (503, "disk_full")
    assert stack.http.get("/readyz").status_code == 200
    assert (refused.status_code, refused.json["code"]) == (503, "disk_full")
    assert (job["status"], job["progress"]["done"], job["error"]["code"]) == ("failed", 2, "disk_full")
    assert "resume" in job["error"]["detail"]
    stack.http.post(f"/v1/jobs/{job_id}/resume")
    stack.work()
    assert stack.samples(job_id) == expected


def test_a_database_that_takes_no_writes_is_found_before_any_job_meets_it(stack, monkeypatch):
    job_id = stack.submit()
    monkeypatch.setattr(room, "_TRUSTED_SECONDS", 0)
    with (full_sqlite if stack.database.sqlite_file else full_postgresql)(stack.database):
        assert stack.http.get("/readyz").json["code"] == "disk_full"
        assert "disk is full" in stack.job(job_id)["waiting"]
    assert stack.http.get("/readyz").status_code == 200
    assert stack.job(job_id)["waiting"].startswith("No worker is alive")


def test_a_disk_with_next_to_no_room_is_why_a_job_waits(make_stack, monkeypatch, tmp_path):
    job_id, usage = (stack := make_stack()).submit(), shutil.disk_usage(tmp_path)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=50_000))
    assert "disk is full" in stack.job(job_id)["waiting"]
    assert stack.http.get("/readyz").status_code == 503
    assert "pplm_disk_full 1" in stack.http.get("/metrics").text
