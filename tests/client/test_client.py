"""The Python client against a server on this machine, whose worker takes a step whenever the client waits."""

import json
import subprocess
import sys
import time
from threading import Thread
from types import SimpleNamespace

import httpx
import pytest
from werkzeug.serving import make_server

import pplm
from pplm.client import calls
from tests.support.models import word_examples
from tests.support.saving import as_jsonl
from tests.support.servers import free_port
from tests.support.stack import job_body

TOKEN = "s3cret-t0ken"


@pytest.fixture
def url(make_stack, monkeypatch):
    stack = make_stack(api_token=TOKEN)
    monkeypatch.setattr("pplm.client.time", SimpleNamespace(monotonic=time.monotonic, sleep=lambda _: stack.work(1)))
    server = make_server("127.0.0.1", 0, stack.app, threaded=True)
    Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    yield f"http://127.0.0.1:{server.port}"
    server.shutdown()


@pytest.fixture
def client(url):
    with pplm.Client(url, TOKEN) as client:
        yield client


@pytest.mark.slow
def test_from_a_file_to_a_dataset_with_samples_read_while_the_job_runs(client, tiny_model, tmp_path):
    (tmp_path / "prompts.txt").write_text("The lake\nThe city\n")
    job = client.submit(
        job_body(tiny_model, prompts=None, prompts_file=tmp_path / "prompts.txt", samples_per_prompt=15)
    )
    build = client.build(name="set", jobs=[job.id], per_label=10, splits={"train": 0.5, "test": 0.5})
    samples = client.samples(job)
    first = next(samples)
    assert client.get(job).status == "running"
    assert sorted(sample.index for sample in (first, *samples)) == list(range(60))

    dataset = client.dataset(client.wait(build))
    assert dataset.labels == {"plain": 10, "sky": 10} and [each.id for each in client.datasets()] == [dataset.id]
    client.export_dataset(dataset.id, tmp_path / "folder")
    assert {path.name for path in (tmp_path / "folder/data").iterdir()} == {"train.parquet", "test.parquet"}
    with pytest.raises(pplm.InvalidInput, match="in use"):
        client.export_dataset(dataset.id, tmp_path / "folder")
    client.export(job, tmp_path / "samples.jsonl")
    assert json.loads((tmp_path / "samples.jsonl").read_bytes().splitlines()[first.index]) == first.model_dump()


@pytest.mark.slow
def test_training_and_a_preview(client, tiny_model, tmp_path):
    (tmp_path / "examples.jsonl").write_bytes(as_jsonl(word_examples()))
    assert (
        client.wait(client.train(name="kind", model=tiny_model, file=str(tmp_path / "examples.jsonl"))).result[
            "version"
        ]
        == 1
    )
    preview = client.wait(client.preview(job_body(tiny_model, samples_per_prompt=100), 4))
    assert (len(list(client.samples(preview))), preview.resolved["preview_of"]) == (4, 600)


def test_what_goes_wrong_is_raised(client, url, tiny_model, tmp_path):
    with pytest.raises(pplm.InvalidInput) as refusal:
        client.submit(job_body(tiny_model, sead=1))
    assert refusal.value.errors[0].field == "spec.sead"
    with pytest.raises(pplm.PplmError, match=r"failed.*spec.prompts\[0\]"):
        list(client.samples(client.submit(job_body(tiny_model, prompts=["1" * 200]))))
    job = client.submit(job_body(tiny_model, samples_per_prompt=50))
    with pytest.raises(TimeoutError):
        client.wait(job, timeout=0)
    with pytest.raises(pplm.PplmError, match="partial"):
        client.export(client.cancel(job), tmp_path / "out.csv")
    assert [path.name for path in tmp_path.iterdir()] == ["home"]
    with pytest.raises(pplm.PplmError, match="cancelled"):
        client.wait(job)
    for other, code in (
        (pplm.Client(url, "wrong"), "unauthorized"),
        (pplm.Client(f"http://127.0.0.1:{free_port()}"), "unavailable"),
    ):
        with pytest.raises(pplm.PplmError) as failure:
            other.get(job)
        assert failure.value.code == code


def test_a_submission_whose_answer_is_lost_makes_one_job(client, tiny_model, monkeypatch):
    send, answers = httpx.HTTPTransport.handle_request, []

    def losing(transport, request):
        answers.append(response := send(transport, request))
        if len(answers) < 3:
            raise httpx.ReadError("The connection broke")
        return response

    monkeypatch.setattr(httpx.HTTPTransport, "handle_request", losing)
    monkeypatch.setattr(calls, "_PAUSE_SECONDS", 0)
    job = client.submit({**job_body(tiny_model), "name": "once"})
    assert [answer.status_code for answer in answers] == [202] * 3
    assert [each.id for each in client.jobs() if each.name == "once"] == [job.id]


@pytest.mark.slow
def test_the_client_and_the_help_import_nothing_heavy():
    heavy = "{'torch', 'flask', 'sqlalchemy', 'celery', 'pyarrow'}"
    program = f"""
import sys, pplm.cli
pplm.cli.main(["--help"], standalone_mode=False)
print("pydantic" in sys.modules)
pplm.Client(), pplm.cli.main(["synthesize", "--help"], standalone_mode=False)
print({heavy} & set(sys.modules))
print(len(list(pplm.cli.main.commands.values())), "commands, torch:", "torch" in sys.modules)
"""
    printed = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert "\nFalse\n" in printed and "\nset()\n" in printed and printed.endswith("torch: False\n")
