"""The compose file's commands as processes, on real Redis and PostgreSQL."""

import json
import os
import re
import shutil
import subprocess

import pytest
import yaml

import pplm
from tests.support.processes import Processes, follow
from tests.support.servers import wait_for
from tests.support.shared import ROOT
from tests.support.stack import job_body

COMPOSE = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]


@pytest.fixture
def deployment(tmp_path, postgres, redis, tiny_model):
    environment = {
        "PPLM_DATABASE_URL": postgres.new_database(),
        "PPLM_BROKER_URL": redis.url,
        "PPLM_API_TOKEN": "secret",
        "PPLM_MODELS": f"distilgpt2,{tiny_model}",
        "PPLM_LEASE_SECONDS": "5",
        "PPLM_THREADS": "1",
    }
    assert environment.keys() <= COMPOSE["api"]["environment"].keys()
    with Processes(tmp_path, **environment) as processes:
        yield processes


def by_index(samples):
    return sorted(samples, key=lambda sample: sample["index"])


def test_a_batch_runs_on_distilgpt2_and_is_there_after_a_restart(deployment, tmp_path):
    status, printed = deployment.run("api")
    assert status == 1 and "pplm migrate" in printed
    assert deployment.run(*COMPOSE["migrate"]["command"])[0] == 0
    api, http = deployment.start_server("api")
    heartbeats = [tmp_path / "first", tmp_path / "second"]
    workers = [deployment.start(*COMPOSE["worker"]["command"][:-1], file) for file in heartbeats]
    wait_for(lambda: all(file.exists() for file in heartbeats))
    health_check = COMPOSE["worker"]["healthcheck"]["test"][1].replace(
        COMPOSE["worker"]["command"][-1], str(heartbeats[0])
    )
    subprocess.run(health_check, shell=True, check=True)
    assert http.get("/readyz").status_code == 200

    conditions = [
        {"name": "plain"},
        *({"name": name, "attributes": [{"name": name}]} for name in ("space", "military")),
    ]
    spec = {"conditions": conditions, "prompts": ["In the end,", "My friend said", "The story of"], "batch_size": 6}
    body = job_body("distilgpt2", **spec, samples_per_prompt=4, decoding={"max_new_tokens": 24, "min_new_tokens": 24})
    job_id = http.post("/v1/jobs", json=body).json()["id"]
    live = [(sample, http.get(f"/v1/jobs/{job_id}").json()["progress"]["done"]) for sample in follow(http, job_id)]
    samples, job = by_index(sample for sample, _ in live), http.get(f"/v1/jobs/{job_id}").json()

    assert (job["status"], [sample["index"] for sample in samples]) == ("succeeded", list(range(36)))
    assert live[0][1] < 36, "samples can be read while the job runs"
    assert re.fullmatch("[0-9a-f]{40}", job["resolved"]["model_revision"])
    assert all("work step" in worker.output() for worker in workers)
    for topic in ("space", "military"):
        on_topic = [sample["condition"] for sample in samples if sample["scores"]["attributes"][topic] > 0]
        assert on_topic.count(topic) >= 10 and on_topic.count("plain") <= 3

    for process in (api, *workers):
        process.terminate()
    assert [process.wait(60) for process in (api, *workers)] == [0, 0, 0]
    _, http = deployment.start_server("api")
    assert [json.loads(line) for line in http.get(f"/v1/jobs/{job_id}/export").text.splitlines()] == samples


def test_no_sample_is_lost_or_changed_when_a_worker_redis_and_postgresql_die(deployment, redis, postgres, tiny_model):
    deployment.run("migrate")
    _, http = deployment.start_server("api")
    doomed = deployment.start_worker()
    body = job_body(tiny_model, samples_per_prompt=30, decoding={"max_new_tokens": 40, "min_new_tokens": 40})
    job_id = http.post("/v1/jobs", json=body).json()["id"]
    reader = follow(http, job_id)

    seen = [next(reader)]
    doomed.kill()
    redis.stop()
    redis.start()
    deployment.start_worker()
    seen += [next(reader) for _ in range(30)]
    assert http.get(f"/v1/jobs/{job_id}").json()["status"] == "running"
    redis.stop()
    postgres.stop()
    postgres.start()
    redis.start()
    seen += reader

    expected = pplm.generate(body["spec"], device="cpu")
    assert [sample["token_ids"] for sample in by_index(seen)] == [sample.token_ids for sample in expected]


def test_the_compose_file_is_valid_and_needs_its_secrets(program, tmp_path):
    (no_variables := tmp_path / "empty").touch()
    has_plugin = (
        shutil.which("docker") and not subprocess.run(["docker", "compose", "version"], capture_output=True).returncode
    )
    compose = ["docker", "compose"] if has_plugin else [program("docker-compose")]

    def config(**secrets):
        command = [*compose, "--env-file", no_variables, "--profile", "gpu", "config", "-q"]
        return subprocess.run(
            command, cwd=ROOT, env={"PATH": os.environ["PATH"], **secrets}, capture_output=True, text=True
        )

    valid = config(PPLM_API_TOKEN="a", POSTGRES_PASSWORD="b")
    assert valid.returncode == 0, valid.stderr
    assert "PPLM_API_TOKEN" in config(POSTGRES_PASSWORD="b").stderr
    assert [name for name, service in COMPOSE.items() if "ports" in service] == ["api"]
    assert [name for name, service in COMPOSE.items() if "healthcheck" not in service] == ["migrate"]
