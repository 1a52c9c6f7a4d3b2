"""Databases that released versions wrote: a finished job, a half-done one, a bag and a head."""

import json
from base64 import b64decode
from datetime import datetime
from pathlib import Path

from alembic import command
from sqlalchemy import DateTime, LargeBinary, MetaData

from pplm.settings import Settings
from pplm.store import schema
from pplm.store.database import Database
from tests.support.stack import Stack


def restore(database, revision, tables):
    with database.write() as connection:
        config = schema._config()
        config.attributes["connection"] = connection
        command.upgrade(config, revision)
        old = MetaData()
        old.reflect(connection)
        for name, rows in tables.items():
            for row in rows:
                values = {column: value for column, value in row.items() if value is not None}
                for column in old.tables[name].c:
                    if column.name in values and isinstance(column.type, DateTime | LargeBinary):
                        read = datetime.fromisoformat if isinstance(column.type, DateTime) else b64decode
                        values[column.name] = read(values[column.name])
                connection.execute(old.tables[name].insert().values(values))
    database.engine.dispose()


def test_schema_0001_opens_whole_and_its_unfinished_job_carries_on(database_url, tmp_path, tiny_model, monkeypatch):
    released = json.loads(Path(__file__).with_name("schema_0001.json").read_bytes())
    (tmp_path / "tiny").symlink_to(tiny_model)
    monkeypatch.chdir(tmp_path)
    restore(Database(Settings(home=tmp_path, database_url=database_url)), "0001", released["tables"])

    stack = Stack("tiny", home=tmp_path, database_url=database_url)
    assert {job_id: stack.samples(job_id) for job_id in released["samples"]} == released["samples"]
    assert stack.http.get("/v1/attributes/sea").json["words"] == ["sea", "coral reef"]
    assert stack.http.get("/v1/attributes/mood").json["metrics"] == {}
    stack.work()
    for job_id, before in released["samples"].items():
        assert (stack.job(job_id)["status"], len(stack.samples(job_id))) == ("succeeded", 4)
        assert stack.samples(job_id)[: len(before)] == before
    stack.database.engine.dispose()
