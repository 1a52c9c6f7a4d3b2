"""`pplm backup` and `pplm restore`."""

import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from threading import Event

import pytest
from click.testing import CliRunner
from sqlalchemy import update

from pplm.cli import main
from pplm.settings import Settings
from pplm.store import backups, schema, tables
from pplm.store.database import Database
from tests.promises.stored import MODEL, RELEASES, answers
from tests.support.servers import wait_for
from tests.support.stack import Stack, expire_leases, job_body

RELEASED = RELEASES / "0.5.0/pplm.db"  # with something of every kind


def dump(file):
    with closing(sqlite3.connect(file)) as connection:
        names = [name for (name,) in connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'")]
        return {name: set(connection.execute(f"SELECT * FROM {name}")) for name in names if name != "sqlite_sequence"}


def pplm(home, *arguments):
    result = CliRunner().invoke(main, list(map(str, arguments)), env={"PPLM_HOME": str(home)}, catch_exceptions=False)
    return result.exit_code, result.output


def test_a_backup_keeps_its_schema_and_every_value_on_its_way_through_either_database(database_url, tmp_path):
    settings = Settings(home=tmp_path / "new", database_url=database_url)
    schema.migrate(Database(settings))  # as Docker Compose has by then
    contents = backups.restore(settings, RELEASED)
    assert backups.back_up(settings, tmp_path / "again") == contents and "2 models, 1 file" in contents
    assert dump(tmp_path / "again") == dump(RELEASED) | {"workers": set()}


@pytest.mark.slow
def test_a_backup_amid_writes_restores_with_models_and_files_and_its_jobs_carry_on(database_url, tmp_path, monkeypatch):
    monkeypatch.chdir(RELEASES)
    backups.restore(Settings(home=tmp_path / "old", database_url=database_url), RELEASED)
    old = Stack(MODEL, home=tmp_path / "old", database_url=database_url)
    before, expected = answers(old), old.samples(old.run())
    job_id, is_over, writes = old.submit(), Event(), []
    old.work(2)

    def write():
        while not is_over.is_set():
            with old.database.write() as connection:
                connection.execute(update(tables.jobs).where(tables.jobs.c.id == job_id).values(tokens=len(writes)))
            writes.append(1)

    with ThreadPoolExecutor(2) as pool:
        running = pool.submit(write), pool.submit(old.work, 1)
        try:
            wait_for(lambda: writes)
            backups.back_up(old.settings, tmp_path / "backup")
        finally:
            is_over.set()
    [each.result() for each in running]
    old.database.engine.dispose()

    assert pplm(tmp_path / "new", "restore", tmp_path / "backup")[0] == 0
    new = Stack(MODEL, home=tmp_path / "new")
    assert before.items() <= answers(new).items()
    (file,) = new.http.get("/v1/files").json["items"]
    from_file = {"prompts": None, "prompts_file": {"id": file["id"]}, "conditions": [{"name": "plain"}]}
    rewrite = new.http.post("/v1/jobs", json=job_body("reviews", task="rewrite", **from_file)).json
    expire_leases(new)
    new.work()
    assert new.samples(job_id) == expected and new.samples(rewrite["id"])[0]["prompt"] == "Café"


def test_nothing_is_overwritten_and_no_bad_backup_is_made_or_taken(tmp_path):
    home, backup = tmp_path / "home", tmp_path / "it's #1?.db"
    status, output = pplm(home, "backup", backup)
    assert status == 1 and "stored nothing" in output and not (home / "pplm.db").exists()
    shutil.copy(RELEASED, home)
    assert pplm(home, "backup", backup)[0] == 0
    (tmp_path / "cut").write_bytes(backup.read_bytes()[:50_000])
    (tmp_path / "text").write_text("PGDMP" * 100)
    (tmp_path / "empty").touch()
    for folder, arguments, words in [
        (home, ("backup", home / "pplm.db"), "is the database itself"),
        (home, ("backup", tmp_path / "none/file"), "no folder"),
        (home, ("restore", backup), "is not empty"),
        *((tmp_path / "new", ("restore", tmp_path / name), "is no whole backup") for name in ("cut", "text", "empty")),
    ]:
        status, output = pplm(folder, *arguments)
        assert status and words in output, output
    assert dump(home / "pplm.db") == dump(backup) == dump(RELEASED) and not (tmp_path / "new").exists()


def test_a_backup_that_fails_leaves_the_last_one(tmp_path, monkeypatch):
    def fill_the_disk(_, copy):
        copy.write_text("half")
        raise sqlite3.OperationalError("database or disk is full")

    shutil.copy(RELEASED, tmp_path)
    (tmp_path / "kept").mkdir()
    (last := tmp_path / "kept/backup").write_text("whole")
    monkeypatch.setattr(backups, "_vacuum_into", fill_the_disk)
    with pytest.raises(backups.PplmError, match="disk is full"):
        backups.back_up(Settings(home=tmp_path), last)
    assert list(last.parent.iterdir()) == [last] and last.read_text() == "whole"
