"""Jobs run while their processes and servers are killed, frozen and wiped. --chaos-faults makes it longer."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from threading import Event
from uuid import uuid4

import httpx
import pytest
from sqlalchemy import func, select

from pplm.settings import Settings
from pplm.store import tables
from pplm.store.database import Database
from tests.chaos import changes
from tests.chaos.storm import Storm
from tests.support.forks import TOKEN, Deployment
from tests.support.servers import Postgres, Redis
from tests.support.stack import job_body

# Few and small, for a short queue. Behind a backlog, a frozen worker is back before its chunk is claimed again.
USERS, SEEDS, SAMPLES = 2, 3, 6


class User:
    """Submits a job, reads its samples as they come, and submits the next."""

    def __init__(self, http, model):
        self._http, self._model = http, model
        self.last_job, self.gives_up = Event(), Event()
        self.seen = {}  # by job: its seed, and the samples read

    def keep_submitting(self):
        while not self.last_job.is_set():
            self.run_job(len(self.seen) % SEEDS)

    def run_job(self, seed):
        body = job_body(self._model, seed=seed, decoding={"max_new_tokens": 8, "min_new_tokens": 8})
        job_id = self._insist("POST", "/v1/jobs", json=body, headers={"Idempotency-Key": uuid4().hex})["id"]
        _, samples = self.seen[job_id] = seed, []
        page = {"next": 0, "done": False}
        while not page["done"]:
            page = self._insist("GET", f"/v1/jobs/{job_id}/samples", params={"after": page["next"], "limit": 3})
            samples += page["items"]
        return by_index(samples)

    def _insist(self, *request, **options):
        while not self.gives_up.wait(0.1):
            with suppress(httpx.TransportError):
                if (response := self._http.request(*request, **options)).status_code != 503:
                    return response.raise_for_status().json()
        raise AssertionError("a job never ended")


def by_index(samples):
    return sorted(samples, key=lambda sample: sample["index"])


@pytest.fixture
def weather(tmp_path, tiny_model, program, request):
    """Runs jobs through a storm, and checks all that is promised of them."""

    def run(stack, faults, *removed, only=None, patience=120):
        with ExitStack() as own:
            servers, urls = [], {}
            if stack == "servers":
                redis, postgres = servers = [own.enter_context(server(program)) for server in (Redis, Postgres)]
                urls = {"PPLM_BROKER_URL": redis.url, "PPLM_DATABASE_URL": postgres.new_database()}
            deployment = own.enter_context(Deployment(tmp_path, PPLM_MODELS=tiny_model, **urls))
            storm = Storm(
                deployment, request.config.getoption("--chaos-seed"), [changes.slow_tokens, *removed], *servers
            )
            own.callback(storm.calm)
            storm.kinds = [getattr(storm, only)] if only else storm.kinds
            first, *users = (User(deployment.http, tiny_model) for _ in range(1 + USERS))
            undisturbed = [first.run_job(seed) for seed in range(SEEDS)]
            work_through(storm, users, faults, patience)
            seen = {job_id: read for user in (first, *users) for job_id, read in user.seen.items()}
            check_promises(deployment, seen, undisturbed)
            freed = sum("Freed" in record["message"] for record in deployment.records())
        return f"{stack}: {len(seen)} jobs and {freed} expired leases through {dict(storm.faults)}"

    return run


def work_through(storm, users, faults, patience):
    with ThreadPoolExecutor(len(users)) as pool:
        running = [pool.submit(user.keep_submitting) for user in users]
        try:
            storm.strike(faults)
            for user in users:
                user.last_job.set()
            deadline = time.monotonic() + patience
            while not all(each.done() for each in running) and time.monotonic() < deadline:
                storm.pause(0.2)
        finally:
            for user in users:
                user.gives_up.set()
    for each in running:
        each.result()
    storm.calm()
    storm.pause(2)


def check_promises(deployment, seen, undisturbed):
    for job_id, (seed, read_live) in seen.items():
        job = deployment.job(job_id)
        assert (job["status"], job["warnings"]) == ("succeeded", []), f"a job did not succeed: {job['error']}"
        stored = [json.loads(line) for line in deployment.http.get(f"/v1/jobs/{job_id}/export").content.splitlines()]
        assert [sample["index"] for sample in stored] == list(range(SAMPLES))
        assert stored == by_index(read_live) == undisturbed[seed]

    database = Database(Settings.model_validate(deployment.environment))
    with database.read() as connection:
        jobs = connection.scalar(select(func.count()).select_from(tables.jobs))
        states = set(connection.scalars(select(tables.chunks.c.state)))
    database.engine.dispose()
    assert jobs == len(seen), "a submission that was sent again made a second job"
    # The samples' key is a second guard behind the fence. It turns a stale worker's commit into these two.
    errors = [each for each in deployment.records() if each["level"] == "ERROR" and each["logger"].startswith("pplm")]
    assert (states, errors) == ({"done"}, []), "a step was reopened, or met an error"
    assert TOKEN not in deployment.output()


@pytest.mark.parametrize("stack", ["servers", "embedded"])
def test_every_job_comes_through_whole(weather, stack, request):
    print(weather(stack, request.config.getoption("--chaos-faults")))


def test_it_fails_without_fencing(weather):
    with pytest.raises(AssertionError, match=r"a step was reopened|a job did not succeed"):
        weather("servers", 6, changes.no_fencing, only="freeze_worker")


def test_it_fails_without_the_sweeper(weather):
    with pytest.raises(AssertionError, match="a job never ended"):
        weather("embedded", 3, changes.no_sweeper, only="kill_worker", patience=10)
