"""A kind of job is one spec and one pipeline. The one here is known to no other file."""

import json
import time
from types import SimpleNamespace
from typing import Literal

import httpx
import pytest

from pplm.cli.connection import Connection
from pplm.cli.jobs import run
from pplm.client.calls import Calls
from pplm.errors import InvalidInput, invalid
from pplm.jobs.kind import Kind, Needs
from pplm.jobs.pipeline import Output, Pipeline, Plan, Result
from pplm.jobs.pipelines import PIPELINES
from pplm.jobs.registry import KINDS
from pplm.spec.datasets.examples import Example
from pplm.spec.fields import Request
from pplm.spec.files import FileField
from pplm.spec.job import Submitted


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


class CountPipeline(Pipeline):
    def plan(self, step):
        return Plan(chunks=[[(at, at + 1)] for at in range(self.spec.total())])

    def run(self, chunk, step):
        return Output(checkpoint=b"%d" % len(self.spec.rows[chunk[0][0]].text.split()), units=1)

    def finish(self, step):
        return Result({"words": sum(map(int, step.checkpoints()))})


def test_every_kind_has_a_pipeline_and_a_body_of_its_own_name():
    assert KINDS.keys() == PIPELINES.keys()
    assert [kind.body.model_fields["kind"].annotation for kind in KINDS.values()] == [Literal[name] for name in KINDS]


def test_a_new_kind_runs_from_the_terminal_through_the_api_and_a_worker(make_stack, monkeypatch, tmp_path, capsys):
    monkeypatch.setitem(KINDS, "count_words", CountWords())
    monkeypatch.setitem(PIPELINES, "count_words", CountPipeline)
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
