"""How long a request's job is kept."""

from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest
from sqlalchemy import update

from pplm.store import tables
from pplm_api.housekeeping import tidy
from pplm_api.openai import completions
from tests.api.openai_endpoint.test_batches import create, line
from tests.support.servers import wait_for

SECRET = "Ottilie owes 4471"


def ask(stack, **more):
    """The answer to a request, with the worker stepped meanwhile."""
    body = {"model": stack.model, "prompt": SECRET, "max_tokens": 3, "seed": 0, **more}
    with ThreadPoolExecutor(1) as pool:
        answer = pool.submit(stack.app.test_client().post, "/openai/v1/completions", json=body, buffered=True)
        wait_for(lambda: stack.work() or answer.done())
    return answer.result()


def stored(stack):
    return {job["id"] for job in stack.http.get("/v1/jobs").json["items"]}


def after(stack, **time):
    """The jobs that are left so long after their end."""
    with stack.database.write() as connection:
        ended = update(tables.jobs).where(tables.jobs.c.finished_at.is_not(None))
        connection.execute(ended.values(finished_at=datetime.now(UTC) - timedelta(**time)))
    tidy(stack.database)
    return stored(stack)


@pytest.mark.both_databases
@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(("prompt", "status"), [(SECRET, 200), (SECRET * 200, 400)], ids=["answered", "refused"])
def test_store_false_leaves_nothing_once_answered(stack, prompt, status, stream):
    assert ask(stack, store=False, prompt=prompt, stream=stream).status_code == status
    assert stored(stack) == set()
    assert not any(SECRET.encode() in file.read_bytes() for file in stack.settings.home.glob("*.db*"))


def test_store_false_leaves_nothing_when_the_client_goes_or_no_worker_comes(stack, monkeypatch):
    body = {"model": "gpt2", "prompt": SECRET, "store": False}
    gone = {"waitress.client_disconnected": lambda: True}
    assert stack.http.post("/openai/v1/completions", json=body, environ_overrides=gone).status_code == 409
    monkeypatch.setattr(completions, "NO_WORKER_SECONDS", 0)
    assert stack.http.post("/openai/v1/completions", json=body).status_code == 503
    assert stored(stack) == set()


@pytest.mark.slow
@pytest.mark.both_databases
def test_only_unused_requests_that_were_not_to_be_stored_expire(stack, monkeypatch):
    kept, usual, used = (ask(stack, **more).headers["X-Request-Id"] for more in ({"store": True}, {}, {}))
    with monkeypatch.context() as killed_api:
        killed_api.setattr(completions.Pending, "close", lambda self: self._services.watcher.close(self._watch))
        left = ask(stack, store=False).headers["X-Request-Id"]
    (of_batch,) = create(stack, [line("a", stack.model, "A", "/v1/completions", store=False)]).pplm["jobs"]
    build = stack.build([used], dedupe="none")
    lasting = {kept, of_batch, stack.run(), build["id"]}

    assert after(stack, minutes=1) == lasting | {used, usual, left}
    assert after(stack, hours=23) == lasting | {used, usual}
    assert after(stack, hours=25) == lasting | {used}
    stack.http.delete(f"/v1/datasets/{build['result']['dataset']}")
    assert after(stack, hours=25) == lasting
