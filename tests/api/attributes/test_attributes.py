from concurrent.futures import ThreadPoolExecutor

import pytest

from pplm.catalog import resolve
from pplm.catalog.builtin import builtin_head
from pplm.store.queue import jobs
from tests.support.models import random_head

HEAD = {"name": "h", "model": "gpt2", "labels": ["a", "b"], "weight": [[0.0] * 768] * 2, "bias": [0, 0]}


def named(name, **attribute):
    return [{"name": "c", "attributes": [{"name": name, **attribute}]}]


@pytest.mark.both_databases
def test_a_name_used_again_is_a_new_version_and_a_job_keeps_its_own(stack):
    created = stack.http.post("/v1/attributes", json={"name": "mer bleue", "words": [" sea ", "tide"]})
    assert (created.status_code, created.json["version"], created.json["words"]) == (201, 1, ["sea", "tide"])
    early = stack.submit(conditions=named("mer bleue"))
    stack.http.post("/v1/attributes", json={"name": "mer bleue", "words": ["war", "army", "tank"]})
    late, inline = (
        stack.submit(conditions=named("mer bleue")),
        stack.submit(conditions=named("mer bleue", words=["sea", "tide"])),
    )
    stack.work()

    assert stack.http.get(created.headers["Location"]).json["versions"] == [1, 2]
    assert [stack.job(job)["resolved"]["attributes"]["mer bleue"]["version"] for job in (early, late)] == [1, 2]
    assert stack.samples(early) == stack.samples(inline) != stack.samples(late)


def test_a_stored_head_steers_and_scores(stack):
    head = random_head()
    body = {"name": "mood", "model": stack.model, "labels": list(head.labels)}
    created = stack.http.post(
        "/v1/attributes", json={**body, "weight": head.weight.tolist(), "bias": head.bias.tolist()}
    )
    assert (created.json["kind"], created.json["labels"]) == ("head", ["no", "yes", "maybe"])
    samples = stack.samples(stack.run(conditions=named("mood", label="yes")))
    assert [0 < sample["scores"]["attributes"]["mood:yes"] < 1 for sample in samples] == [True] * 3


def test_a_built_in_is_version_0_and_stays_within_reach(stack):
    listed = stack.http.get("/v1/attributes").json["items"]
    assert [(item["builtin"], item["version"]) for item in listed] == [(True, 0)] * 15
    assert "planet" in stack.http.get("/v1/attributes/space").json["words"]
    assert stack.http.post("/v1/attributes", json={"name": "space", "words": ["room"]}).json["versions"] == [0, 1]
    pinned = stack.job(stack.submit(conditions=named("space", version=0)))["resolved"]["attributes"]
    assert pinned["space"]["version"] == 0


def test_a_job_keeps_a_built_in_head_that_a_later_release_replaces(make_stack, monkeypatch):
    stack = make_stack()
    job_id = stack.submit(model="distilgpt2", conditions=named("sentiment", label="positive"))
    monkeypatch.setattr(resolve, "builtin_head", None)
    kept = jobs.get_inputs(stack.database, job_id)[1]["sentiment:positive"].definition
    assert kept.to_bytes() == builtin_head("sentiment", "distilbert/distilgpt2").to_bytes()
    described = stack.http.get("/v1/attributes/sentiment").json
    assert len(described["models"]) == 5 and described["metrics"]["labels"] == described["labels"]


def test_a_head_stored_under_a_built_ins_name_serves_its_own_model_alone(make_stack):
    stack, head = make_stack(), random_head(labels=("negative", "positive"))
    conditions = named("sentiment", label="positive")
    assert stack.samples(stack.run(conditions=conditions))[0]["scores"]["attributes"]["sentiment:positive"] > 0
    own = {"labels": head.labels, "weight": head.weight.tolist(), "bias": head.bias.tolist()}
    stack.http.post("/v1/attributes", json={"name": "sentiment", "model": stack.model, **own})
    pinned = [
        stack.job(stack.submit(model=model, conditions=conditions))["resolved"] for model in (stack.model, "gpt2")
    ]
    assert [each["attributes"]["sentiment:positive"]["version"] for each in pinned] == [1, 0]


@pytest.mark.both_databases
def test_racing_uploads_get_versions_of_their_own(stack):
    def post(word):
        return stack.app.test_client().post("/v1/attributes", json={"name": "n", "words": [word]}).json

    with ThreadPoolExecutor(6) as pool:
        made = list(pool.map(post, "abcdef"))
    assert sorted(each["version"] for each in made) == [1, 2, 3, 4, 5, 6]
    assert [each["words"] for each in made] == [[word] for word in "abcdef"]


@pytest.mark.parametrize(
    ("change", "field"),
    [
        ({"name": "a/b"}, "name"),
        ({"name": "a:b"}, "name"),
        ({"model": "other"}, "model"),
        ({"labels": ["a", "a"]}, "labels[1]"),
        ({"weight": [[0.0] * 768]}, "weight"),
        ({"weight": [[0.0] * 768, [0.0]]}, "weight[1]"),
        ({"weight": [[0.0] * 5] * 2}, "weight"),
        ({"bias": [0, 1e39]}, "bias[1]"),
        ({"bias": None}, "bias"),
        ({"words": ["a"]}, "model"),
    ],
)
def test_a_bad_head_is_refused_and_not_stored(make_stack, change, field):
    http = make_stack().http
    problem = http.post("/v1/attributes", json=HEAD | change).json
    assert (problem["status"], [error["field"] for error in problem["errors"]]) == (422, [field])
    assert len(http.get("/v1/attributes").json["items"]) == 15


def test_a_label_may_be_typed_in_either_unicode_normal_form(make_stack):
    stack = make_stack()
    stack.http.post("/v1/attributes", json=HEAD | {"labels": ["tre\u0300s", "peu"]})
    job = stack.job(stack.submit(model="gpt2", conditions=named("h", label="tr\u00e8s")))
    assert list(job["resolved"]["attributes"]) == ["h:tre\u0300s"]
