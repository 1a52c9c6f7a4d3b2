"""Each stated limit, passed by a little and by as much as a body holds, on a server with capped memory and time."""

import gzip
import json
import resource
from pathlib import Path

import pytest

from pplm.spec import limits
from tests.support.forks import Deployment
from tests.support.saving import repeated_text, zip_bomb

FULL, MANY, VAST = limits.BODY_BYTES - 1000, 2_900_000, 10**30


def capped():
    """Past a cap, a request gets a 500 or the server is killed."""
    now = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_DATA, (now + 1500 * 2**20,) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (90, 90))


def job(**spec):
    return "/v1/jobs", {"spec": {"prompts": ["a"], "conditions": [{"name": "c"}], **spec}}


def prompt(**fields):
    return job(prompts=[fields])


def condition(**fields):
    return job(conditions=[{"name": "c", **fields}])


def bag(words):
    return condition(attributes=[{"words": words}])


def bags(count):
    return job(conditions=[{"name": str(at), "attributes": [{"words": [f"w{at}"]}]} for at in range(count)])


def training(**spec):
    return "/v1/jobs", {"kind": "train_classifier", "spec": {"name": "n", **spec}}


def head(**fields):
    usual = {"name": "n", "model": "gpt2", "labels": ["a", "b"], "weight": [[0], [0]], "bias": [0, 0]}
    return "/v1/attributes", {**usual, **fields}


# The field that the error names, the limit, a far larger size, and the request of a size.
CASES = [
    ("spec.prompts", limits.PROMPTS, MANY, lambda n: job(prompts=["a"] * n)),
    ("spec.prompts[0].text", limits.PROMPT_CHARACTERS, FULL, lambda n: prompt(text="a" * n)),
    ("spec.prompts[0].id", 200, FULL, lambda n: prompt(text="", id="a" * n)),
    ("spec.prompts[0].metadata", limits.METADATA_BYTES, FULL, lambda n: prompt(text="", metadata={"a": "a" * n})),
    ("spec.prompts[0].messages", 200, 900_000, lambda n: prompt(messages=[{"role": "user", "content": ""}] * n)),
    ("spec.conditions", limits.CONDITIONS, MANY // 2, lambda n: job(conditions=[{"name": "c"}] * n)),
    ("spec.conditions", limits.ATTRIBUTES_PER_JOB, limits.CONDITIONS, bags),
    ("spec.conditions[0].template", limits.PLACEHOLDERS, FULL // 6, lambda n: condition(template="{text}" * n)),
    ("spec.conditions[0].attributes", 16, MANY // 2, lambda n: condition(attributes=[{"name": "space"}] * n)),
    ("spec.conditions[0].attributes[0].words", limits.WORDS, MANY, lambda n: bag(["a"] * n)),
    ("spec.conditions[0].attributes[0].words[0]", limits.WORD_CHARACTERS, FULL, lambda n: bag(["a" * n])),
    ("spec.selection.rank_by", 16, MANY, lambda n: job(selection={"rank_by": ["space"] * n})),
    ("spec.samples_per_prompt", limits.SAMPLES // 2, VAST, lambda n: job(prompts=["a", "b"], samples_per_prompt=n)),
    ("spec.decoding.max_new_tokens", limits.NEW_TOKENS, VAST, lambda n: job(decoding={"max_new_tokens": n})),
    ("spec.decoding.stop", 64, MANY, lambda n: job(decoding={"stop": ["a"] * n})),
    ("spec.decoding.stop[0]", 200, FULL, lambda n: job(decoding={"stop": ["a" * n]})),
    ("spec.steering.num_iterations", 100, VAST, lambda n: job(steering={"method": "original", "num_iterations": n})),
    ("spec.steering.horizon_length", 32, VAST, lambda n: job(steering={"method": "original", "horizon_length": n})),
    ("spec.selection.best_of", 64, VAST, lambda n: job(selection={"best_of": n})),
    ("spec.selection.max_attempts", 16, VAST, lambda n: job(selection={"max_attempts": n})),
    ("spec.batch_size", 4096, VAST, lambda n: job(batch_size=n)),
    ("spec.model", 200, FULL, lambda n: job(model="a" * n)),
    ("webhook", limits.URL_CHARACTERS, FULL, lambda n: ("/v1/jobs", {**job()[1], "webhook": "a" * n})),
    ("spec.examples", limits.EXAMPLES, 900_000, lambda n: training(examples=[{"text": "a", "label": "b"}] * n)),
    ("spec.examples[0].text", 100_000, FULL, lambda n: training(examples=[{"text": "a" * n, "label": "b"}])),
    ("labels", limits.LABELS, MANY, lambda n: head(labels=["a"] * n)),
    ("weight[0]", limits.HEAD_WIDTH, MANY, lambda n: head(weight=[[0] * n])),
    ("body", limits.VALUES, FULL // 3, lambda n: job(prompts=[[]] * n)),
    ("body", limits.VALUES, FULL // 3, lambda n: job(prompts=[{}] * n)),
]


@pytest.fixture(scope="module")
def http(tmp_path_factory):
    with Deployment(tmp_path_factory.mktemp("limits")) as deployment:
        deployment.start_api([capped])
        deployment.http.headers["Content-Type"] = "application/json"
        yield deployment.http
        assert deployment.http.get("/v1/jobs").json()["items"] == []


@pytest.mark.parametrize(("field", "limit", "huge", "request_of"), CASES, ids=[case[0] for case in CASES])
def test_input_past_a_limit_is_refused_by_name(http, field, limit, huge, request_of):
    for size in (limit + 1, huge):
        path, body = request_of(size)
        response = http.post(path, content=json.dumps(body, separators=(",", ":")))
        assert response.status_code == 422, response.text[:500]
        assert response.json()["errors"][0]["field"].startswith(field) and len(response.content) < 5000


def test_bodies_that_are_deep_large_or_packed_are_refused(http):
    for content, headers, status in [
        (b"[" * FULL, {}, 422),
        (b"1" * FULL, {}, 400),
        (b" " * (limits.BODY_BYTES + 1), {}, 413),
        (iter([b" " * 2**20] * 33), {}, 413),
        (gzip.compress(b" " * 2**28, 1), {"Content-Encoding": "gzip"}, 415),
    ]:
        assert http.post("/v1/jobs", content=content, headers=headers).status_code == status


def test_uploads_that_are_large_or_unpack_to_be_are_refused(http):
    for filename, content, status in [
        ("a.txt", b" " * (limits.BODY_BYTES + 1), 413),
        ("a.txt", b"a\n" * (FULL // 2), 422),
        ("a.csv", b"," * FULL, 422),
        ("a.csv", (b"a," * 200 + b"\n") * (FULL // 401), 422),
        ("a.jsonl", (b'{"a":[' + b"1," * 100_000 + b"1]}\n") * 160, 422),
        ("a.json", b"[" + b"{}," * (FULL // 3) + b"{}]", 422),
        ("a.xlsx", zip_bomb(), 422),
        ("a.parquet", repeated_text(nested=False), 422),
        ("a.parquet", repeated_text(nested=True), 422),
    ]:
        response = http.post("/v1/files", params={"filename": filename}, content=content)
        print(filename, response.elapsed)
        assert response.status_code == status, response.text[:500]


def test_a_path_in_a_request_is_no_model(http, tiny_model):
    for model in (tiny_model, "../gpt2", f"file://{tiny_model}"):
        for path, body in (job(model=model), head(model=model)):
            assert "PPLM_MODELS" in http.post(path, json=body).json()["detail"]
