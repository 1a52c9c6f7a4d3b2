"""Problems, access, health and the OpenAPI document."""

import json
import re
import subprocess
import sys

import jsonschema
import pytest
from openapi_spec_validator import validate

from pplm.spec import limits
from tests.support.stack import job_body

JSON = {"content_type": "application/json"}
REFUSED = [
    ("POST /v1/jobs", {"data": "{", **JSON}, 400, "malformed_json"),
    ("POST /v1/jobs", {"data": "{}"}, 415, "unsupported_media_type"),
    ("POST /v1/jobs", {"json": {}, "headers": {"Content-Encoding": "gzip"}}, 415, "unsupported_media_type"),
    ("POST /v1/jobs", {"data": " " * (limits.BODY_BYTES + 1), **JSON}, 413, "body_too_large"),
    ("POST /v1/jobs", {"json": []}, 422, "invalid_input"),
    ("POST /v1/jobs", {"data": "null", **JSON}, 422, "invalid_input"),
    ("POST /v1/jobs", {"data": '{"\\ud800": 1, "\\ud800": 2}', **JSON}, 422, "invalid_input"),
    ("POST /v1/jobs", {"json": job_body("gpt2", prompts=["\ud800"])}, 422, "invalid_input"),
    ("POST /v1/jobs", {"json": job_body("gpt3")}, 422, "invalid_input"),
    ("POST /v1/jobs", {"json": {**job_body("gpt2"), "webhook": "http://localhost"}}, 422, "invalid_input"),
    ("POST /v1/jobs", {"json": job_body("gpt2"), "headers": {"Idempotency-Key": "k" * 256}}, 422, "invalid_input"),
    ("GET /v1/jobs?status=done", {}, 422, "invalid_input"),
    ("GET /v1/jobs?after=99999999999999999999", {}, 422, "invalid_input"),
    ("GET /v1/jobs?limt=5", {}, 422, "invalid_input"),
    ("GET /v1/jobs/x/samples?limit=1001", {}, 422, "invalid_input"),
    ("GET /v1/jobs/x/export?format=xml", {}, 422, "invalid_input"),
    ("GET /v1/jobs/x", {}, 404, "not_found"),
    ("GET /v1/jobs/%00/spec", {}, 404, "not_found"),
    ("POST /v1/jobs/%ff/cancel", {}, 404, "not_found"),
    ("GET /v1/attributes/%00", {}, 404, "not_found"),
    ("GET /v2", {}, 404, "not_found"),
    ("PUT /v1/jobs", {}, 405, "method_not_allowed"),
]


@pytest.mark.both_databases
def test_bad_requests_get_a_problem_and_create_nothing(stack):
    for line, options, status, code in REFUSED:
        method, path = line.split()
        response = stack.http.open(path, method=method, **options)
        assert response.content_type == "application/problem+json", line
        assert (response.status_code, response.json["status"], response.json["code"]) == (status, status, code), line
        assert response.json["detail"] and bool(response.json["errors"]) == (status == 422)
    assert stack.http.get("/v1/jobs").json["items"] == []


@pytest.mark.slow
def test_the_token_guards_all_but_health_and_static_pages(make_stack):
    stack = make_stack(api_token="secret")
    open_routes = set()
    for rule in stack.app.url_map.iter_rules():
        (method,) = rule.methods - {"HEAD", "OPTIONS"}
        for header in ("", "Bearer secre", "Bearer sécret", "Basic secret", "secret"):
            response = stack.http.open(
                re.sub("<.*?>", "x", rule.rule), method=method, headers={"Authorization": header}
            )
            if response.status_code != 401:
                open_routes.add(rule.rule)
            else:
                assert response.headers["WWW-Authenticate"] == "Bearer"
    assert open_routes == {
        "/healthz",
        "/readyz",
        "/",
        "/docs",
        "/docs/static/<path:filename>",
        "/dashboard/<path:filename>",
    }
    assert (
        stack.http.get("/v1/jobs", headers={"Authorization": "Bearer secret", "Host": "pplm.test"}).status_code == 200
    )


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "127.0.0.1:8000", "Origin": "http://127.0.0.1:8000"}, 200),
        ({"Host": "[::1]:8000"}, 200),
        ({"Host": "rebound.test"}, 403),
        ({"Host": "["}, 403),
        ({"Origin": "http://elsewhere.test"}, 403),
    ],
)
def test_with_no_token_a_page_from_elsewhere_cannot_drive_the_api(make_stack, headers, status):
    assert make_stack().http.get("/v1/jobs", headers=headers).status_code == status


def test_readiness_follows_the_database_and_the_broker(make_stack, postgres, redis):
    stack = make_stack(database_url=postgres.new_database(), broker_url=redis.url)
    assert stack.http.get("/readyz").json == {"status": "ok"}
    redis.stop()
    assert stack.http.get("/readyz").json["code"] == "broker_unavailable"
    assert stack.job(stack.submit())["status"] == "queued"
    redis.start()
    postgres.stop()
    try:
        assert [stack.http.get(path).status_code for path in ("/healthz", "/readyz", "/v1/jobs")] == [200, 503, 503]
    finally:
        postgres.start()
    assert stack.http.get("/readyz").status_code == 200


def test_a_frozen_database_gives_503_not_silence(make_stack, postgres):
    stack = make_stack(database_url=postgres.new_database())
    assert stack.http.get("/v1/jobs").status_code == 200
    with postgres.frozen():
        assert stack.http.get("/v1/jobs").json["code"] == "database_unavailable"
    assert stack.http.get("/v1/jobs").status_code == 200


def test_models_are_those_of_the_setting(make_stack):
    gpt2, mine = make_stack(models="gpt2,me/mine").http.get("/v1/models").json["items"]
    assert (gpt2["name"], gpt2["aliases"], gpt2["default"]) == ("openai-community/gpt2", ["gpt2"], True)
    assert (mine["name"], mine["context_length"]) == ("me/mine", None)


@pytest.mark.slow
def test_the_openapi_document_is_valid_and_describes_real_bodies(make_stack):
    stack = make_stack()
    job_id, document = stack.run(), stack.http.get("/v1/openapi.json").json
    validate(document)
    ids = {
        "files": stack.upload("a.txt", b"A")["id"],
        "datasets": stack.build([job_id])["result"]["dataset"],
    }

    def check(instance, content):
        jsonschema.validate(instance, {**content["application/json"]["schema"], "components": document["components"]})

    check(job_body("gpt2"), document["paths"]["/v1/jobs"]["post"]["requestBody"]["content"])
    for path, name, status in (("/v1/jobs", "NewJob", 202), ("/v1/attributes", "NewAttribute", 201)):
        (example,) = document["components"]["schemas"][name]["examples"]
        assert stack.http.post(path, json=example).status_code == status
    readable = [
        path
        for path, methods in document["paths"].items()
        if "get" in methods and not re.search("export|metrics", path)
    ]
    assert len(readable) == 16
    for path in readable:
        own = next((each for kind, each in ids.items() if kind in path), job_id)
        body = json.loads(stack.http.get(path.format(id=own, name="space")).data)
        check(body, document["paths"][path]["get"]["responses"]["200"]["content"])


@pytest.mark.slow
def test_the_api_serves_without_torch():
    program = """
import sys
from pplm.cli import serve
from pplm.settings import Settings
from pplm_api.app import create_app
body = {"spec": {"prompts": [""], "conditions": [{"name": "c", "attributes": [{"name": "space"}]}]}}
response = create_app(Settings.from_environment()).test_client().post("/v1/jobs", json=body)
print(response.status_code, {"torch", "transformers"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "202 set()\n"
