"""The compose file's commands as processes, on real Redis and PostgreSQL."""

import json
import os
import re
import shutil
import subprocess

import pytest
import yaml

import pplm
from tests.chaos.changes import slow_tokens
from tests.support.forks import TOKEN, Deployment
from tests.support.processes import Processes, follow
from tests.support.servers import wait_for
from tests.support.shared import ROOT
from tests.support.stack import job_body

COMPOSE = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]
TOPICS = ("space", "military")


@pytest.fixture
def deployment(tmp_path, postgres, redis, tiny_model):
    environment = {
        "PPLM_DATABASE_URL": postgres.new_database(),
        "PPLM_BROKER_URL": redis.url,
        "PPLM_API_TOKEN": TOKEN,
        "PPLM_MODELS": f"distilgpt2,{tiny_model}",
        "PPLM_LEASE_SECONDS": "5",
        "PPLM_THREADS": "1",
    }
    assert environment.keys() <= COMPOSE["api"]["environment"].keys()
    deployment = Deployment(tmp_path, **environment)
    status, printed = deployment.run("api")
    assert status == 1 and "pplm migrate" in printed
    assert deployment.run(*COMPOSE["migrate"]["command"])[0] == 0
    with deployment:
        yield deployment


def by_index(samples):
    return sorted(samples, key=lambda sample: sample["index"])


def test_a_batch_runs_on_distilgpt2_and_is_there_after_a_restart(deployment, tmp_path):
    http, (*command, heartbeat) = deployment.http, COMPOSE["worker"]["command"]
    # One worker is no fork, so that it starts and ends as it does in a container.
    with Processes(tmp_path, **deployment.environment) as processes:
        unforked = processes.start(*command, tmp_path / "first")
        api, forked = deployment.start_api(), deployment.start(*command, tmp_path / "second")
        wait_for(lambda: (tmp_path / "first").exists() and (tmp_path / "second").exists())
        health_check = COMPOSE["worker"]["healthcheck"]["test"][1].replace(heartbeat, str(tmp_path / "first"))
        subprocess.run(health_check, shell=True, check=True)
        assert http.get("/readyz").status_code == 200

        conditions = [{"name": "plain"}, *({"name": name, "attributes": [{"name": name}]} for name in TOPICS)]
        spec = {"conditions": conditions, "prompts": ["In the end,", "My friend said"], "batch_size": 6}
        decoding = {"max_new_tokens": 20, "min_new_tokens": 20}
        job_id = deployment.submit(job_body("distilgpt2", **spec, samples_per_prompt=4, decoding=decoding))
        live = [(sample, deployment.job(job_id)["progress"]["done"]) for sample in follow(http, job_id)]
        samples, job = by_index(sample for sample, _ in live), deployment.job(job_id)

        assert (job["status"], [sample["index"] for sample in samples]) == ("succeeded", list(range(24)))
        assert live[0][1] < 24, "samples can be read while the job runs"
        assert re.fullmatch("[0-9a-f]{40}", job["resolved"]["model_revision"])
        assert "work step" in unforked.output() and "work step" in deployment.output()
        for topic in TOPICS:
            on_topic = [sample["condition"] for sample in samples if sample["scores"]["attributes"][topic] > 0]
            assert on_topic.count(topic) >= 6 and on_topic.count("plain") <= 2

        for process in (api, forked, unforked):
            process.terminate()
        api.join(60), forked.join(60)
        assert [api.exitcode, forked.exitcode, unforked.wait(60)] == [0, 0, 0]
    deployment.start_api()
    assert [json.loads(line) for line in http.get(f"/v1/jobs/{job_id}/export").text.splitlines()] == samples


def test_no_sample_is_lost_or_changed_when_a_worker_redis_and_postgresql_die(deployment, redis, postgres, tiny_model):
    deployment.start_api()
    doomed = deployment.start("worker", changes=[slow_tokens])
    job_id = deployment.submit(body := job_body(tiny_model, samples_per_prompt=5))
    reader = follow(deployment.http, job_id)

    seen = [next(reader)]
    doomed.kill()
    redis.stop()
    redis.start()
    deployment.start("worker", changes=[slow_tokens])
    seen += [next(reader) for _ in range(8)]
    assert deployment.job(job_id)["status"] == "running"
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
