"""A small job of each kind, and a user who keeps submitting one whatever happens to the service."""

import json
import re
from contextlib import suppress
from threading import Event
from uuid import uuid4

import httpx

from pplm.jobs.registry import kind_of
from tests.support.encoder import TASK, pile
from tests.support.generators import PAIRS, REVIEWS, masked_base
from tests.support.models import word_examples
from tests.support.stack import CONDITIONS, job_body
from tests.support.synthesis import CHAT_TASK

_ID = re.compile(r"\b[0-9a-f]{32}\b")


def run_each_kind(model, run):
    """Calls `run(kind, spec)`, which returns the job once it has ended, since some specs name an earlier job's work."""
    conditions = [CONDITIONS[0] | {"constraints": {"exclude": ["the"]}}, CONDITIONS[1]]
    decoding = {"max_new_tokens": 8, "min_new_tokens": 8}
    source = run("generate", job_body(model, conditions=conditions, decoding=decoding)["spec"])
    afresh = {"name": "set", "extends": False, "seed": 0}  # or each build would be the last one's next version
    build = run("build_dataset", {**afresh, "jobs": [source["id"]], "per_label": 4, "top_up": True})
    run("revise_dataset", {"dataset": build["result"]["dataset"], "decisions": [{"row": 1, "status": "rejected"}]})
    run("predict", {"dataset": build["result"]["dataset"], "texts": ["The moon"]})
    run("synthesize", CHAT_TASK | {"per_label": 6, "seed": 0})
    run("label", TASK | {"texts": [row["text"] for row in pile((12, 10, 8))]})
    run("train_classifier", {"name": "kind", "model": model, "examples": word_examples()[::12], "seed": 0})
    texts = [each["text"] for each in word_examples()[::12]]
    run("train_style", {"name": "manner", "model": model, "texts": texts, "seed": 0})
    training = {"steps": 3, "seed": 0}
    run("train_masked_lm", {"name": "menu", "base": masked_base(), "examples": PAIRS[::3], **training})
    small = {"from_scratch": True, "latent_size": 4}
    vae = run("train_vae", {"name": "reviews", "examples": REVIEWS[::6], **small, **training})
    prompts = [each["text"] for each in REVIEWS[::20]]
    run("embed", {"model": "reviews", "revision": vae["result"]["revision"], "prompts": prompts})


class User:
    """Submits a job, reads its samples as they come, fetches all that it has made, and submits the next."""

    def __init__(self, http, kind, spec):
        self._http, self.kind, self.spec = http, kind, spec
        self.last_job, self.gives_up = Event(), Event()
        self.outcomes = []

    def keep_submitting(self, least):
        while len(self.outcomes) < least or not self.last_job.is_set():
            self.run_job()

    def run_job(self):
        body, key = {"kind": self.kind, "spec": self.spec}, {"Idempotency-Key": uuid4().hex}
        path = f"/v1/jobs/{self._insist('POST', '/v1/jobs', json=body, headers=key).json()['id']}"
        read_live = self._follow(path) if kind_of(self.kind).stores_samples else None
        while (job := self._insist("GET", path).json())["status"] in ("queued", "running"):
            self.gives_up.wait(0.15)
        assert job["status"] == "succeeded", f"a job did not succeed: {job['error']}"

        result, made = dict(job["result"]), []
        version = result.pop("version", None)
        if read_live is not None:
            made = self._lines(f"{path}/export")
            assert made == sorted(read_live, key=lambda sample: sample["index"]), "a live reader saw other samples"
        if "dataset" in result:
            made += self._lines(f"/v1/datasets/{result['dataset']}/export")
        if "attribute" in result:
            made.append(
                self._insist("GET", f"/v1/attributes/{self.spec['name']}/export?version={version}").content.hex(" ")
            )
        # A generator's weights are in its result, as their hash.
        outcome = json.dumps([result, job["warnings"], job["curve"], job["progress"], made])
        self.outcomes.append(json.loads(_ID.sub("id", outcome)))
        return job

    def _follow(self, path):
        samples, page = [], {"next": 0, "done": False}
        while not page["done"]:
            page = self._insist("GET", f"{path}/samples", params={"after": page["next"], "limit": 3}).json()
            samples += page["items"]
            self.gives_up.wait(0 if page["items"] else 0.15)
        return samples

    def _lines(self, path):
        return list(map(json.loads, self._insist("GET", path).content.splitlines()))

    def _insist(self, *request, **options):
        while not self.gives_up.is_set():
            with suppress(httpx.TransportError):
                if (response := self._http.request(*request, **options)).status_code != 503:
                    assert response.is_success, response.text
                    return response
            self.gives_up.wait(0.2)
        raise AssertionError("a job never ended")
