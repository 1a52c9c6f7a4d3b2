"""Each stated limit, met, passed by one and passed by far, on a server with capped memory and time."""

import gzip
import json
import resource
from pathlib import Path

import pytest

from pplm.spec import limits
from tests.support.forks import Deployment
from tests.support.saving import repeated_text, zip_bomb

pytestmark = pytest.mark.slow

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


def task(**spec):
    return "/v1/jobs", {"kind": "synthesize", "spec": {"about": "a note", "labels": ["a", "b"], **spec}}


def names(count):
    return [f"n{at}" for at in range(count)] if count < 500_000 else ["a"] * count


def examples(count):
    return [{"text": text, "label": "ab"[at % 2]} for at, text in enumerate(names(count))]


def templates(count, prompts, words=""):
    conditions = [{"name": str(at), "template": f"{at:04}{words}{{text}}"} for at in range(count)]
    return job(prompts=prompts, conditions=conditions)


def padded(size):
    """A prompt whose metadata takes so many bytes."""
    return prompt(text="", metadata={"a": "a" * (size - len('{"a": ""}'))})


def cells(count):
    rows, rest = divmod(count, 250)
    header = ",".join(["text", *names(249)]).encode()
    return "/v1/files?filename=a.csv", b"\n".join([header, *[b"a," * 249 + b"a"] * rows, b",".join([b"a"] * rest)])


def wide_head(labels, width):
    return head(labels=names(labels), weight=[[0] * width] * min(labels, 300), bias=[0] * min(labels, 300))


CHAT = "HuggingFaceTB/SmolLM2-135M-Instruct"
# These pass their limit, and are then refused for something else: a width, a shape or a host.
NEVER_VALID = ("weight[0]", "body", "webhook")
# The field that the error names, the limit, a far larger size or None, and the request of a size.
CASES = [
    ("spec.prompts", limits.PROMPTS, MANY, lambda n: job(prompts=["a"] * n)),
    ("spec.prompts[0].text", limits.PROMPT_CHARACTERS, FULL, lambda n: prompt(text="a" * n)),
    ("spec.prompts[0].id", 200, FULL, lambda n: prompt(text="", id="a" * n)),
    ("spec.prompts[0].metadata", limits.METADATA_BYTES, FULL, padded),
    (
        "spec.prompts[0].messages",
        200,
        900_000,
        lambda n: job(model=CHAT, prompts=[{"messages": [{"role": "user", "content": ""}] * n}]),
    ),
    ("spec.conditions", limits.CONDITIONS, MANY // 2, lambda n: job(conditions=[{"name": name} for name in names(n)])),
    ("spec.conditions", limits.ATTRIBUTES_PER_JOB, limits.CONDITIONS, bags),
    ("spec.conditions[0].template", limits.PLACEHOLDERS, FULL // 6, lambda n: condition(template="{text}" * n)),
    (
        "spec.conditions[0].attributes",
        16,
        MANY // 2,
        lambda n: condition(attributes=[{"words": [name]} for name in names(n)] if n < 99 else [{}] * n),
    ),
    ("spec.conditions[0].attributes[0].words", limits.WORDS, MANY, lambda n: bag(["a"] * n)),
    ("spec.conditions[0].attributes[0].words[0]", limits.WORD_CHARACTERS, FULL, lambda n: bag(["a" * n])),
    (
        "spec.selection.rank_by",
        16,
        MANY,
        lambda n: job(selection={"rank_by": [{"words": [name]} for name in names(n)] if n < 99 else ["space"] * n}),
    ),
    ("spec.samples_per_prompt", limits.SAMPLES // 2, VAST, lambda n: job(prompts=["a", "b"], samples_per_prompt=n)),
    (
        "spec.decoding.max_new_tokens",
        limits.NEW_TOKENS,
        VAST,
        lambda n: job(model="HuggingFaceTB/SmolLM3-3B", decoding={"max_new_tokens": n}),
    ),
    ("spec.decoding.stop", 64, MANY, lambda n: job(decoding={"stop": ["a"] * n})),
    ("spec.decoding.stop[0]", 200, FULL, lambda n: job(decoding={"stop": ["a" * n]})),
    ("spec.steering.num_iterations", 100, VAST, lambda n: job(steering={"method": "original", "num_iterations": n})),
    ("spec.steering.horizon_length", 32, VAST, lambda n: job(steering={"method": "original", "horizon_length": n})),
    ("spec.selection.best_of", 64, VAST, lambda n: job(selection={"best_of": n})),
    ("spec.selection.max_attempts", 16, VAST, lambda n: job(selection={"max_attempts": n})),
    ("spec.batch_size", 4096, VAST, lambda n: job(batch_size=n)),
    ("name", 200, FULL, lambda n: ("/v1/jobs", {**job()[1], "name": "a" * n})),
    (
        "webhook",
        limits.URL_CHARACTERS,
        FULL,
        lambda n: ("/v1/jobs", {**job()[1], "webhook": "http://127.0.0.1/".ljust(n, "a")}),
    ),
    ("spec.examples", limits.EXAMPLES, 900_000, lambda n: training(examples=examples(n))),
    (
        "spec.examples[0].text",
        100_000,
        FULL,
        lambda n: training(examples=[{"text": "a" * n, "label": "b"}, *examples(4)]),
    ),
    ("labels", limits.LABELS, MANY // 2, lambda n: wide_head(n, 768)),
    ("weight[0]", limits.HEAD_WIDTH, MANY, lambda n: head(weight=[[0] * n])),
    ("body", limits.VALUES, FULL // 3, lambda n: ("/v1/jobs", {"spec": [[]] * (n - 1)})),
    ("spec.prompts[0]", limits.PROMPT_CHARACTERS, None, lambda n: templates(1, ["a" * (n - 1004)], "b" * 1000)),
    ("spec.prompts", limits.WORDINGS // 1000, 10_000, lambda n: templates(1000, ["a"] * n)),
    ("spec.prompts", limits.WORDING_CHARACTERS // 10**5, 100_000, lambda n: templates(2, [""] * n, "a" * 49_996)),
    ("spec.decoding.num_beams", limits.BEAMS, VAST, lambda n: job(decoding={"num_beams": n})),
    ("spec.about", limits.DESCRIPTION_CHARACTERS, None, lambda n: task(about="a" * n)),
    ("spec.labels", limits.LABELS, 100_000, lambda n: task(labels=names(n))),
    ("spec.labels.a", limits.DESCRIPTION_CHARACTERS, None, lambda n: task(labels={"a": "a" * n, "b": "b"})),
    ("spec.per_label", limits.SYNTHESIZED_ROWS, VAST, lambda n: task(per_label={"a": n - 1, "b": 1})),
    ("spec.examples", limits.SYNTHESIS_EXAMPLES, None, lambda n: task(examples=examples(n))),
    ("spec.test", limits.EXAMPLES, None, lambda n: task(test=examples(n))),
    ("spec.vary", limits.VARY_LISTS, 100_000, lambda n: task(vary={name: ["a"] for name in names(n)})),
    ("spec.vary.a", limits.VARY_VALUES, 100_000, lambda n: task(vary={"a": names(n)})),
    ("spec.constraints.include", limits.INCLUDED, None, lambda n: task(constraints={"include": names(n)})),
    ("spec.constraints.exclude", limits.EXCLUDED, None, lambda n: task(constraints={"exclude": names(n)})),
    ("spec.constraints.max_words", limits.TEXT_WORDS, VAST, lambda n: task(constraints={"max_words": n})),
    ("spec.splits", limits.SPLITS, None, lambda n: task(splits=dict.fromkeys(names(n), 1 / n))),
    ("a.txt", limits.FILE_ROWS, None, lambda n: ("/v1/files?filename=a.txt", b"text\n" + b"a\n" * n)),
    ("a.csv", limits.FILE_COLUMNS, None, lambda n: ("/v1/files?filename=a.csv", b"text" + b",id" * (n - 1) + b"\na,b")),
    ("a.csv", limits.VALUES, None, cells),
]


@pytest.fixture(scope="module")
def http(tmp_path_factory):
    with Deployment(tmp_path_factory.mktemp("limits")) as deployment:
        deployment.start_api([capped])
        deployment.http.headers["Content-Type"] = "application/json"
        yield deployment.http


@pytest.mark.parametrize(("field", "limit", "huge", "request_of"), CASES, ids=[case[0] for case in CASES])
def test_input_at_a_limit_is_taken_and_past_it_is_refused_by_name(http, field, limit, huge, request_of):
    def post(size):
        path, body = request_of(size)
        return http.post(path, content=body if isinstance(body, bytes) else json.dumps(body, separators=(",", ":")))

    stored = http.get("/v1/jobs?limit=1").json()["items"]
    for size in filter(None, (huge, limit + 1)):
        past = post(size)
        assert past.status_code == 422, past.text[:500]
        assert past.json()["errors"][0]["field"].startswith(field) and len(past.content) < 5000
    assert [each["id"] for each in http.get("/v1/jobs?limit=1").json()["items"]] == [each["id"] for each in stored]
    at = post(limit)
    if field in NEVER_VALID:
        assert at.json()["errors"][0]["message"] != past.json()["errors"][0]["message"]
    else:
        assert at.is_success, at.text[:500]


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
