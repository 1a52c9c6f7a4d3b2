"""`synthesize` through another server. The person here is made up."""

import io
import json
import logging
import time
from zipfile import ZipFile

import pytest
from click.testing import CliRunner

import pplm
from pplm.cli import main
from pplm.privacy import recognizer
from pplm.writers.remote import server as remote
from tests.support.fake_writer import TASK
from tests.support.remote import KEY, MODEL, MockServer
from tests.support.servers import wait_for
from tests.support.stack import job_body

SPEC = TASK | {"model": f"remote:{MODEL}", "batch_size": None, "per_label": 16}


@pytest.fixture
def server():
    with MockServer() as server:
        yield server


@pytest.fixture
def stack_for(make_stack, server, monkeypatch):
    monkeypatch.setattr(remote, "_PATIENCE_SECONDS", 0.3), monkeypatch.setattr(remote, "_PAUSE_SECONDS", 0.2)
    usual = {"models": (SPEC["model"], "remote:bog"), "remote_url": server.url, "remote_key": KEY}
    return lambda **settings: make_stack(**usual | {"remote_concurrency": 4} | settings)


def run(stack, **spec):
    job_id = stack.http.post("/v1/jobs", json={"kind": "synthesize", "spec": SPEC | spec}).json["id"]
    stack.work()
    return stack.job(job_id)


def texts(stack, job):
    return [(row["text"], row["label"]) for row in stack.rows(job)]


def test_rows_are_written_many_at_once_with_their_tokens_counted_and_the_key_nowhere(stack_for, server, caplog):
    caplog.set_level(logging.DEBUG)
    server.seconds = 0.02
    job = run(stack := stack_for())
    assert (job["status"], job["progress"]["done"], server.most_at_once) == ("succeeded", 48, 4)
    assert job["result"]["report"]["tokens"] == {"prompt": 100 * len(server.paid), "completion": 7 * len(server.paid)}
    assert "Use the words" in server.paid[-1]["messages"][-1]["content"]
    folder = ZipFile(io.BytesIO(stack.http.get(f"/v1/datasets/{job['result']['dataset']}/export?format=hf").data))
    seen = [caplog.text.encode(), *map(folder.read, folder.namelist())]
    seen += [each.read_bytes() for each in stack.settings.home.glob("pplm.db*")]
    assert not any(KEY.encode() in each for each in seen) and not any(server.url.encode() in each for each in seen[1:])


def test_the_library_gives_the_same_rows_and_doctor_tries_the_server(stack_for, server, monkeypatch, tmp_path):
    settings = {"PPLM_REMOTE_URL": server.url, "PPLM_REMOTE_KEY": KEY, "PPLM_REMOTE_CONCURRENCY": "4"}
    for each in settings.items():
        monkeypatch.setenv(*each)
    stack = stack_for()
    assert [(row.text, row.label) for row in pplm.synthesize(SPEC)] == texts(stack, run(stack))
    for key, words in ((KEY, "remote:big answers"), ("wrong", "Check PPLM_REMOTE_KEY")):
        environment = {"PPLM_HOME": str(tmp_path / "new"), "PPLM_REMOTE_KEY": key}
        assert words in CliRunner().invoke(main, ["doctor", "-m", SPEC["model"]], env=environment).output


def test_no_personal_detail_and_no_test_row_is_sent(stack_for, server, monkeypatch):
    monkeypatch.setattr(recognizer, "recognize", lambda texts, _: [[] for _ in texts])
    examples = [{"text": "the moon is out, so mail ada.q@mail.example", "label": "sky"}]
    run(stack_for(), examples=examples, test=[{"text": "a narwhal", "label": "sea"}])
    assert "the moon is out" in (sent := json.dumps(server.paid)) and "ada.q" not in sent and "narwhal" not in sent


@pytest.mark.parametrize(
    ("settings", "model", "words"),
    [
        ({"remote_key": "sk-wrong-zq76"}, SPEC["model"], "Check PPLM_REMOTE_KEY"),
        ({}, "remote:bog", 'has no model "bog". Did you mean "big"?'),
        ({"remote_url": None}, SPEC["model"], "needs PPLM_REMOTE_URL"),
    ],
)
def test_a_wrong_key_or_model_fails_at_once(stack_for, server, settings, model, words):
    job = run(stack_for(**settings), model=model)
    assert words in job["error"]["detail"] and "zq76" not in job["error"]["detail"] and not server.paid


@pytest.mark.both_databases
@pytest.mark.parametrize(
    "fault", [(503, {"error": {"message": f"Loading, {KEY}"}}), (500, {}), (200, {"a": "login page"})]
)
def test_a_server_that_is_down_pauses_the_job_and_no_reply_is_paid_for_twice(stack_for, server, database_url, fault):
    expected, paid = texts(stack := stack_for(database_url=database_url), run(stack)), len(server.paid)
    server.paid.clear()
    server.fault = lambda _: len(server.paid) >= 13 and fault
    job_id = stack.http.post("/v1/jobs", json={"kind": "synthesize", "spec": SPEC}).json["id"]
    waiting = wait_for(lambda: stack.work(1) or stack.job(job_id)["waiting"])
    assert "goes on once it answers" in waiting and KEY not in waiting
    stack.http.post(f"/v1/jobs/{job_id}/cancel"), stack.http.post(f"/v1/jobs/{job_id}/resume")
    server.fault, stack.worker = lambda _: None, stack.new_worker()
    wait_for(lambda: stack.work() or stack.job(job_id)["status"] == "succeeded")
    assert (texts(stack, stack.job(job_id)), len(server.paid)) == (expected, paid)


def test_a_request_that_the_server_always_fails_on_does_not_hold_the_job_up(stack_for, server):
    expected = run(stack := stack_for())
    poison = server.paid[-1]
    server.paid.clear()
    server.fault = lambda body: body == poison and (500, {"error": {"message": "Failed to parse."}})
    job = run(stack, extends=False)
    assert (job["status"], job["progress"]) == ("succeeded", expected["progress"])
    report = job["result"]["report"]
    assert (report["removed"]["refusal"], report["tokens"]["prompt"]) == (1, 100 * len(server.paid))


def test_nothing_is_sent_until_retry_after_has_passed(stack_for, server, monkeypatch):
    stack, refused = stack_for(remote_concurrency=1), []
    monkeypatch.setattr(remote, "_PATIENCE_SECONDS", 5)
    server.fault = lambda _: not refused and (refused.append(time.monotonic()) or (429, {}, {"Retry-After": "1"}))
    assert run(stack, per_label=2)["status"] == "succeeded" and server.times[0] - refused[0] >= 1


@pytest.mark.parametrize(
    "wrap",
    [lambda text: {"content": f"<think>Hmm.</think>\n{text}"}, lambda text: {"content": text, "reasoning": "Hmm."}],
)
def test_what_a_remote_model_thinks_is_no_part_of_a_row(stack_for, server, wrap):
    server.wrap = wrap
    job = run(stack := stack_for(), per_label=2, chat_template_kwargs={"enable_thinking": True})
    assert [(each["completion"][:5], each["reasoning"]) for each in stack.samples(job["id"])] == [("I saw", "Hmm.")] * 6


def test_a_server_that_refuses_the_fields_of_open_models_is_asked_without_them(stack_for, server):
    server.fault = lambda body: "chat_template_kwargs" in body and (400, {"error": {"message": "Unknown parameter."}})
    assert run(stack_for(), per_label=2)["status"] == "succeeded"


def test_generate_refuses_a_remote_model_and_a_job_cannot_name_another(stack_for):
    stack = stack_for()
    assert "gives no gradients" in stack.http.post("/v1/jobs", json=job_body(SPEC["model"])).json["detail"]
    other = {"kind": "synthesize", "spec": SPEC | {"model": "remote:other"}}
    assert "not in PPLM_MODELS" in stack.http.post("/v1/jobs", json=other).json["detail"]
