"""What is deleted is in none of SQLite's files, and they are their owner's alone."""

import os
import random
import shutil
import sqlite3
import stat
from contextlib import closing

import pytest
from sqlalchemy import insert, select

from pplm.errors import Conflict
from pplm.settings import Settings
from pplm.store import backups, tables
from pplm.store import database as module
from pplm.store.erasure import delete_expired
from pplm.store.queue import jobs
from pplm.store.results.samples import sample_row
from pplm_api.admission import admit
from pplm_workers.runtime.machine import WorkerSlot
from tests.promises.stored import RELEASES
from tests.store.test_backups import pplm
from tests.support.forks import Deployment
from tests.support.servers import wait_for
from tests.support.stack import fake_sample, job_body


def holds(stack, text):
    return any(text.encode() in file.read_bytes() for file in stack.settings.home.glob("*.db*"))


def open_to_others(folder):
    return {each.name for each in (folder, *folder.rglob("*")) if stat.S_IMODE(each.stat().st_mode) & 0o077}


@pytest.fixture
def _usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


def test_a_deleted_dataset_job_and_file_are_in_no_file(make_stack):
    stack = make_stack()
    file = stack.upload("a.txt", b"Wilhelmina\n")
    job_id = stack.run(prompts=["Ottilie"])
    dataset = stack.build([job_id], dedupe="none")["result"]["dataset"]
    # Only a dataset has the text as a search reads it.
    for path, text in [
        (f"datasets/{dataset}", "ottilie"),
        (f"jobs/{job_id}", "Ottilie"),
        (f"files/{file['id']}", "Wilh"),
    ]:
        assert holds(stack, text)
        assert stack.http.delete(f"/v1/{path}").status_code == 204
        assert not holds(stack, text)


@pytest.mark.slow
@pytest.mark.parametrize("is_small", [True, False])
def test_no_copy_stays_of_rows_that_sqlite_had_moved_between_pages(stack, monkeypatch, is_small):
    draws = random.Random(0)
    if not is_small:
        monkeypatch.setattr(module, "_VACUUM_AT_ONCE_BYTES", 0)
    ids = [stack.http.post(f"/v1/jobs/{stack.submit()}/cancel").json["id"] for _ in range(12)]
    with stack.database.write() as connection:
        for at in range(1_000):
            number = draws.randrange(len(ids))
            row = sample_row(fake_sample(at, f"<secret {number}>" * draws.randint(2, 80)))
            connection.execute(insert(tables.samples), {**row, "job_number": number + 1, "sequence": at})
    for number, job_id in enumerate(ids):
        stack.http.delete(f"/v1/jobs/{job_id}")
        if not is_small:
            stack.database.vacuum_if_due()
        assert not holds(stack, f"<secret {number}>")


def test_what_a_reader_kept_from_being_erased_goes_after_it(stack, monkeypatch):
    monkeypatch.setattr(module, "_READER_SECONDS", 0.01)
    file = stack.upload("a.txt", b"Wilhelmina\n")
    with stack.database.read() as backup:
        backup.execute(select(tables.files)).all()
        assert stack.http.delete(f"/v1/files/{file['id']}").status_code == 204
    stack.database.vacuum_if_due()
    assert not holds(stack, "Wilhelmina")


@pytest.mark.both_databases
def test_a_deleted_attribute_is_erased_with_the_last_job_that_has_pinned_it(stack):
    def contents():
        with stack.database.read() as connection:
            return b"".join(connection.scalars(select(tables.attributes.c.content)))

    steered = {"conditions": [{"name": "a", "attributes": [{"name": "sky"}]}]}
    for name, word in (("sky", "quasar"), ("sea", "narwhal")):
        stack.http.post("/v1/attributes", json={"name": name, "words": [word, "moon"]})
    job_id = stack.submit(**steered)
    with stack.app.app_context():
        admitted = admit(job_body(stack.model, **steered), None)
    for name in ("sky", "sea"):
        stack.http.delete(f"/v1/attributes/{name}")
    assert b"quasar" in contents() and b"narwhal" not in contents() and not holds(stack, "narwhal")
    stack.work()
    assert stack.job(job_id)["status"] == "succeeded"
    stack.http.delete(f"/v1/jobs/{job_id}")
    assert contents() == b"" and not holds(stack, "quasar")
    with pytest.raises(Conflict, match="has just been deleted"):
        jobs.create_job(stack.database, admitted, "", None)
    assert stack.http.post("/v1/attributes", json={"name": "sky", "words": ["moon"]}).json["version"] == 2


@pytest.mark.usefixtures("_usual_umask")
def test_a_new_home_a_backup_and_a_restored_home_are_their_owner_s_alone(make_stack, tmp_path):
    stack = make_stack()
    stack.submit(), WorkerSlot(stack.settings), stack.settings.in_home("runs/key").write_text("key")
    assert open_to_others(stack.settings.home) == set()
    (kept := tmp_path / "kept").mkdir(0o700)
    (kept / "last").write_text("the last backup")
    backups.back_up(stack.settings, kept / "last")
    backups.restore(Settings(home=kept / "new/home"), kept / "last")
    backups.restore(Settings(database_url=f"sqlite:///{kept}/other.db"), kept / "last")
    assert open_to_others(kept) == set()


@pytest.mark.usefixtures("_usual_umask")
def test_an_earlier_release_s_files_are_closed_to_others_and_its_jobs_never_expire(make_stack, tmp_path):
    home = tmp_path / "home"
    for name in ("queue.db", "pplm.db.lock", "runs/key", "workers/host/worker-0.lock", "notes.txt"):
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).touch()
    shutil.copyfile(RELEASES / "0.6.0/pplm.db", home / "pplm.db")
    stack = make_stack()
    assert open_to_others(home) == {"home", "notes.txt"}
    before = stack.http.get("/v1/jobs").json
    delete_expired(stack.database)
    assert stack.http.get("/v1/jobs").json == before


def count_in_the_one_file(home, table):
    with closing(sqlite3.connect(shutil.copy(home / "pplm.db", home.parent / "copy.db"))) as copy:
        return copy.execute(f"SELECT count(*) FROM {table}").fetchone()[0]


def test_the_one_file_is_whole_after_a_command_though_another_process_has_it_open(stack, tmp_path):
    home = stack.settings.home
    (words := tmp_path / "sea.txt").write_text("coral\nreef\n")
    assert pplm(home, "import", words)[0] == 0
    assert count_in_the_one_file(home, "attributes") == 1


@pytest.mark.slow
def test_the_one_file_is_whole_after_the_api_or_a_worker_stops(tmp_path, tiny_model):
    with Deployment(tmp_path, PPLM_MODELS=tiny_model) as deployment:
        api, worker = deployment.start_api(), deployment.start("worker")
        job_id = deployment.submit(job_body(tiny_model))
        wait_for(lambda: deployment.job(job_id)["status"] == "succeeded")
        worker.terminate(), worker.join()
        assert count_in_the_one_file(tmp_path / "home", "samples") == 6
        deployment.submit(job_body(tiny_model))
        api.terminate(), api.join()
        assert count_in_the_one_file(tmp_path / "home", "jobs") == 2
