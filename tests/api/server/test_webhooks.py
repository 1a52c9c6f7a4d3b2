"""Calls to a receiver of the test's own, on loopback."""

import json
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest
from standardwebhooks import Webhook

from pplm.errors import InvalidInput
from pplm.settings import Settings
from pplm.store.queue import webhooks as stored
from pplm_api import webhooks
from tests.support.forks import Deployment
from tests.support.processes import Processes
from tests.support.servers import free_port, wait_for
from tests.support.stack import job_body

SECRET = "whsec_" + "c2VjcmV0" * 4


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        event = Webhook(SECRET).verify(body, dict(self.headers))
        self.server.calls.append((self.path, self.headers["webhook-id"], event))
        status = self.server.statuses.pop(0) if self.server.statuses else 204
        if status == "late":
            return time.sleep(3)
        self.send_response(status)
        self.send_header("Location", "/elsewhere")
        return self.end_headers()


@pytest.fixture
def receiver():
    with ThreadingHTTPServer(("127.0.0.1", 0), Receiver) as server:
        server.calls, server.statuses, server.host = [], [], f"127.0.0.1:{server.server_port}"
        Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def stack(make_stack, database_url, receiver, monkeypatch):
    monkeypatch.setattr(stored, "RETRY_SECONDS", (0, 0, 0))
    return make_stack(database_url=database_url, webhook_hosts=receiver.host, webhook_secret=SECRET)


def hooked(model, host, **spec):
    return {**job_body(model, **spec), "webhook": f"http://{host}/hook?a=1", "metadata": {"équipe": "données"}}


def cancelled(stack, host):
    job_id = stack.http.post("/v1/jobs", json=hooked(stack.model, host)).json["id"]
    stack.http.post(f"/v1/jobs/{job_id}/cancel")
    return job_id


def send_all(stack, settings=None):
    while webhooks.send_due(settings or stack.settings, stack.database):
        pass


@pytest.mark.both_databases
def test_each_end_of_a_job_gets_one_signed_call(stack, receiver):
    job_id = cancelled(stack, receiver.host)
    stack.http.post(f"/v1/jobs/{job_id}/cancel")
    assert stack.job(job_id)["webhook_call"] == {"status": "pending", "attempts": 0, "error": None}
    stack.http.post(f"/v1/jobs/{job_id}/resume")
    stack.http.post("/v1/jobs", json=hooked(stack.model, receiver.host, prompts=["1" * 200]))
    stack.run()
    send_all(stack)

    events = {event["type"]: event["data"] for _, _, event in receiver.calls}
    assert sorted(events) == ["job.cancelled", "job.failed", "job.succeeded"]
    assert len({message for _, message, _ in receiver.calls}) == len(receiver.calls) == 3
    job = stack.job(job_id)
    assert events["job.succeeded"] == {key: job[key] for key in ("id", "kind", "name", "metadata", "status", "error")}
    assert events["job.failed"]["error"]["code"] == "invalid_input"
    assert job["webhook_call"] == {"status": "delivered", "attempts": 1, "error": None}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("statuses", "outcome"),
    [
        ([500, "late", 429], ("delivered", 4, None)),
        ([307] * 9, ("failed", 4, "It answered 307, and redirects are not followed.")),
        ([410], ("failed", 1, "It answered 410.")),
    ],
)
def test_a_call_is_retried_unchanged_and_never_redirected(stack, receiver, monkeypatch, statuses, outcome):
    monkeypatch.setattr(webhooks, "TIMEOUT_SECONDS", 2)
    receiver.statuses += statuses
    job_id = cancelled(stack, receiver.host)
    send_all(stack)
    assert tuple(stack.job(job_id)["webhook_call"].values()) == outcome
    assert receiver.calls == [("/hook?a=1", *receiver.calls[0][1:])] * outcome[1]


@pytest.mark.both_databases
def test_a_retry_waits_and_a_claim_whose_sender_died_comes_due_again(stack, receiver, monkeypatch):
    receiver.statuses.append(503)
    job_id = cancelled(stack, receiver.host)
    with monkeypatch.context() as patch:
        patch.setattr(stored, "CLAIM_SECONDS", 0)
        assert len(stored.claim_due(stack.database)) == 1
    monkeypatch.setattr(stored, "RETRY_SECONDS", (60, 60))
    send_all(stack)
    assert stack.job(job_id)["webhook_call"] == {"status": "pending", "attempts": 2, "error": "It answered 503."}


def test_a_host_that_has_left_the_list_is_not_called(stack, receiver):
    job_id = cancelled(stack, receiver.host)
    send_all(stack, stack.settings.model_copy(update={"webhook_hosts": ("hooks.test",)}))
    assert "PPLM_WEBHOOK_HOSTS" in stack.job(job_id)["webhook_call"]["error"]
    assert receiver.calls == []


def test_a_receiver_that_is_down_is_reported(make_stack):
    stack = make_stack(webhook_hosts=(host := f"127.0.0.1:{free_port()}"), webhook_secret=SECRET)
    job_id = cancelled(stack, host)
    send_all(stack)
    assert stack.job(job_id)["webhook_call"]["error"] == "It could not be called (ConnectError)."


def test_only_listed_hosts_are_accepted():
    """The check alone: none of these is called."""
    hosts = Settings(webhook_hosts="Hooks.test, one.test:443, [::1]:9000", webhook_secret=SECRET).webhook_hosts
    for url in ("https://hooks.test/a", "HTTP://HOOKS.TEST:81", "https://one.test", "http://[::1]:9000/"):
        assert webhooks.checked_url(url, hosts) == url
    for url in (
        *(
            "",
            "hooks.test",
            "ftp://hooks.test",
            "http://",
            "http://[",
            "http://hooks.test:x",
            "http://hooks.test:99999",
        ),
        *("http://one.test", "http://[::1]", "http://hooks.test.other.test", "http://a.hooks.test", "http://xn--/"),
        *("http://hooks.test@other.test", "http://me:word@hooks.test", "http://other.test#@hooks.test", "http://é\n"),
    ):
        with pytest.raises(InvalidInput, match=r"^webhook: "):
            webhooks.checked_url(url, hosts)


@pytest.mark.parametrize(
    ("hosts", "secret", "field"),
    [("https://hooks.test", SECRET, "HOSTS"), ("*", SECRET, "HOSTS"), ("a", "", "SECRET"), ("a", "hunter2", "SECRET")],
)
def test_bad_settings_are_named_without_showing_the_secret(monkeypatch, hosts, secret, field):
    monkeypatch.setenv("PPLM_WEBHOOK_HOSTS", hosts)
    monkeypatch.setenv("PPLM_WEBHOOK_SECRET", secret)
    with pytest.raises(InvalidInput, match=f"^PPLM_WEBHOOK_{field}: ") as caught:
        Settings.from_environment()
    assert not secret or secret not in str(caught.value)


@pytest.mark.slow
def test_a_job_that_ends_while_the_api_is_down_is_called_when_it_returns(tmp_path, tiny_model, receiver):
    hooks = {"PPLM_WEBHOOK_HOSTS": receiver.host, "PPLM_WEBHOOK_SECRET": SECRET}
    with Deployment(tmp_path, PPLM_MODELS=tiny_model, **hooks) as deployment:
        api = deployment.start_api()
        job_id = deployment.submit(hooked(tiny_model, receiver.host))
        api.kill()
        deployment.start("worker")
        wait_for(lambda: "finish step" in deployment.output())
        deployment.start_api()
        ((_, _, event),) = wait_for(lambda: receiver.calls)
    assert (event["type"], event["data"]["id"]) == ("job.succeeded", job_id)


@pytest.mark.slow
def test_pplm_run_calls_the_webhook_with_no_server(tmp_path, tiny_model, receiver):
    (tmp_path / "job.json").write_text(json.dumps(hooked(tiny_model, receiver.host)))
    hooks = {"PPLM_WEBHOOK_HOSTS": receiver.host, "PPLM_WEBHOOK_SECRET": SECRET}
    with Processes(tmp_path, PPLM_MODELS=tiny_model, **hooks) as commands:
        assert commands.run("run", tmp_path / "job.json", "-o", tmp_path / "out.csv")[0] == 0
    assert [event["type"] for _, _, event in receiver.calls] == ["job.succeeded"]
