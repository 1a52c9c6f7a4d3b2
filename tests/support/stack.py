"""The real API and a real worker in the test's own process, with the worker stepped by hand."""

import json
from datetime import UTC, datetime
from functools import cached_property

from sqlalchemy import update

from pplm.settings import Settings
from pplm.spec.known_models import KNOWN_MODELS
from pplm.spec.sample import Sample, Scores
from pplm.store import tables
from pplm.store.database import Database
from pplm.store.queue import leases, retries, workers
from pplm.store.schema import migrate
from pplm_api.app import create_app
from pplm_workers.worker import Worker

CONDITIONS = [{"name": "plain"}, {"name": "sky", "attributes": [{"name": "sky", "words": ["moon", "star"]}]}]


def job_body(model, **spec):
    decoding = {"max_new_tokens": 5, "min_new_tokens": 5}
    usual = {"prompts": ["The lake", "", "A"], "conditions": CONDITIONS, "decoding": decoding, "seed": 1}
    return {"spec": {"model": model, "batch_size": 2, **usual, **spec}}


def fake_sample(index, completion=" text", **fields):
    place = {"prompt_index": 0, "prompt_id": "0", "prompt": "A", "condition": "plain", "sample_index": index}
    scores = Scores(perplexity=None, distinct=0.5, attributes={"sky": 0.25})
    rest = {"token_ids": [1, 2], "finish_reason": "length", "accepted": True, "metadata": {}, "scores": scores}
    return Sample(index=index, completion=completion, **{**place, **rest, **fields})


def expire_leases(stack):
    """Free the steps that are held by workers which are gone, without the wait."""
    with stack.database.write() as connection:
        held = update(tables.chunks).where(tables.chunks.c.state == "leased")
        connection.execute(held.values(expires_at=datetime(2000, 1, 1, tzinfo=UTC)))
    return retries.free_expired(stack.database)


class Stack:
    def __init__(self, tiny_model, **settings):
        self.model = tiny_model
        self.settings = Settings(**{"models": (*KNOWN_MODELS, tiny_model), "device": "cpu", **settings})
        migrate(first := Database(self.settings))
        first.engine.dispose()
        self.app = create_app(self.settings)
        self.http = self.app.test_client()
        self.database, self.broker = self.app.extensions["pplm"].database, self.app.extensions["pplm"].broker

    @cached_property
    def worker(self):
        return self.new_worker()

    def new_worker(self, name=None, **settings):
        worker = Worker(self.settings.model_copy(update=settings), self.database, self.broker, name)
        workers.announce(self.database, worker.profile, 3600)
        return worker

    def submit(self, priority=0, **spec):
        body = job_body(spec.pop("model", self.model), **spec)
        response = self.http.post("/v1/jobs", json={**body, "priority": priority})
        assert response.status_code == 202, response.json
        return response.json["id"]

    def work(self, steps=1000):
        while steps and leases.claimable_model(self.database, self.worker.claimant):
            self.worker.work()
            steps -= 1

    def job(self, job_id):
        return self.http.get(f"/v1/jobs/{job_id}").json

    def samples(self, job_id):
        items = self.http.get(f"/v1/jobs/{job_id}/samples?limit=1000").json["items"]
        return sorted(items, key=lambda sample: sample["index"])

    def run(self, **spec):
        job_id = self.submit(**spec)
        self.work()
        return job_id

    def upload(self, filename, content):
        response = self.http.post("/v1/files", query_string={"filename": filename}, data=content)
        assert response.status_code == 201, response.json
        return response.json

    def submit_build(self, jobs, **spec):
        return self.http.post("/v1/jobs", json={"kind": "build_dataset", "spec": {"name": "set", "jobs": jobs, **spec}})

    def build(self, jobs, **spec):
        """The job, once it has ended."""
        response = self.submit_build(jobs, **spec)
        assert response.status_code == 202, response.json
        self.work()
        return self.job(response.json["id"])

    def rows(self, build, **query):
        response = self.http.get(f"/v1/datasets/{build['result']['dataset']}/export", query_string=query, buffered=True)
        return [json.loads(line) for line in response.data.splitlines()]
