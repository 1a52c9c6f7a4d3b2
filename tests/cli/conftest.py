"""Commands run in the test's own process, where a worker takes a step whenever they wait."""

import json
import time
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

from pplm.cli import main
from tests.support.stack import job_body


@pytest.fixture
def invoke(monkeypatch, tmp_path, tiny_model):
    """Runs a command, checks its status, and gives its result, or else its error. `whole` gives all that it printed."""
    monkeypatch.setenv("PPLM_MODELS", tiny_model)
    monkeypatch.setenv("PPLM_DEVICE", "cpu")
    monkeypatch.setattr("pplm.logs.set_up_logging", lambda *_: None)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0, whole=False):
        result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == status, result.output
        if "--json" in arguments:
            return json.loads(result.stdout)
        return result.output if whole else result.stderr if status else result.stdout.strip()

    return run


@pytest.fixture
def pplm(invoke, stack, monkeypatch):
    """`invoke`, with the stack's worker in place of a process."""
    own_worker = nullcontext(SimpleNamespace(check=lambda: None))
    monkeypatch.setattr("pplm.cli.jobs.progress.Supervisor", lambda *_: own_worker)
    monkeypatch.setattr("pplm.client.time", SimpleNamespace(monotonic=time.monotonic, sleep=lambda _: stack.work(1)))
    return invoke


@pytest.fixture
def job_file(tmp_path, tiny_model):
    def write(**spec):
        (tmp_path / "job.json").write_text(json.dumps(job_body(tiny_model, **spec)), encoding="utf-8-sig")
        return tmp_path / "job.json"

    return write
