"""A kind of job is one spec and one handler. The one here is known to no other file."""

import json
import time
from functools import partial
from types import SimpleNamespace
from typing import Literal

import httpx
import pytest

from pplm.cli.connection import Connection
from pplm.cli.jobs import run
from pplm.client.calls import Calls
from pplm.errors import InvalidInput, invalid
from pplm.jobs.kind import Kind, Needs
from pplm.jobs.registry import KINDS
from pplm.spec.datasets.examples import Example
from pplm.spec.fields import Request
from pplm.spec.files import FileField
from pplm.spec.job import Submitted
from pplm.store.queue import phases
from pplm.store.queue.checkpoints import read_checkpoints
from pplm_workers.handlers.base import Handler
from pplm_workers.handlers.registry import HANDLERS


class CountSpec(Request):
    rows: list[Example]

    def total(self):
        return len(self.rows)


class NewCountJob(Submitted):
    kind: Literal["count_words"]
    spec: CountSpec


class CountWords(Kind[CountSpec]):
    body = NewCountJob
    files = (FileField("sheet", "rows", "labelled"),)
    unit = "texts"

    def admit(self, spec, deployment):
        if spec.rows[-1].label == "secret":
            raise invalid(f"spec.rows[{len(spec.rows) - 1}]", "is secret.")
        return Needs(deployment.models[-1], resolved={"counted_by": "spaces"}, warnings=["It is a toy."])

    def summary(self, job):
        yield [["words", job.result["words"]]]


class CountHandler(Handler):
    def prepare(self, lease, check):
        plan = [[(at, at + 1)] for at in range(self._spec(lease).total())]
        return partial(phases.complete_prepare, self._database, lease, {"device": "cpu"}, plan, [])

    def work(self, lease, check):
        words = len(self._spec(lease).rows[lease.ranges[0][0]].text.split())
        return partial(phases.complete_checkpoint, self._database, lease, b"%d" % words, 1, 0.1)

    def finish(self, lease, check):
        words = sum(map(int, read_checkpoints(self._database, lease.job_number)))
        return partial(phases.complete_job, self._database, lease, {"words": words})


def test_every_kind_has_a_handler_and_a_body_of_its_own_name():
    assert KINDS.keys() == HANDLERS.keys()
    assert [kind.body.model_fields["kind"].annotation for kind in KINDS.values()] == [Literal[name] for name in KINDS]


def test_a_new_kind_runs_from_the_terminal_through_the_api_and_a_worker(make_stack, monkeypatch, tmp_path, capsys):
    monkeypatch.setitem(KINDS, "count_words", CountWords())
    monkeypatch.setitem(HANDLERS, "count_words", CountHandler)
    stack = make_stack()
    client = Connection(stack.settings.model_copy(update={"url": "http://localhost"}))
    client._calls = Calls("http://localhost", None, httpx.WSGITransport(stack.app))
    monkeypatch.setattr("pplm.client.time", SimpleNamespace(monotonic=time.monotonic, sleep=lambda _: stack.work()))
    asked = {"kind": "count_words", "spec": {"sheet": "rows.csv"}}

    (tmp_path / "rows.csv").write_text("text,label\nA still lake,a\nThe city,secret\n")
    with pytest.raises(InvalidInput, match=r"rows\.csv, line 3: is secret"):
        run.run_job(client, asked, tmp_path, None, as_json=False)

    (tmp_path / "rows.csv").write_text("text,label\nA still lake,a\nThe city,b\n")
    run.run_job(client, asked, tmp_path, tmp_path / "count.json", as_json=False)
    assert json.loads((tmp_path / "count.json").read_text()) == {"words": 5}
    assert capsys.readouterr().out == "  words  5\n"
    (job,) = client.jobs()
    assert (job.progress.done, job.progress.unit, job.warnings) == (2, "texts", ["It is a toy."])
    assert (job.resolved["counted_by"], job.resolved["file"]["filename"]) == ("spaces", "rows.csv")
