"""The commands that start, stop or outlive processes."""

import json
import os
import re
import signal
import socket
import subprocess

import pyarrow.parquet as pq
import pytest

from pplm import generate
from pplm.spec import limits
from tests.support.processes import Processes
from tests.support.servers import wait_for

pytestmark = pytest.mark.slow


@pytest.fixture
def commands(tmp_path, tiny_model, program):
    program("ps")
    with Processes(tmp_path, PPLM_MODELS=tiny_model, PPLM_LEASE_SECONDS="5", PPLM_THREADS="1") as processes:
        yield processes


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    folder = tmp_path_factory.mktemp("api")
    with Processes(
        folder, PPLM_HOME=str(folder / "home"), PPLM_DATABASE_URL="", PPLM_BROKER_URL="", PPLM_API_TOKEN="secret"
    ) as processes:
        yield processes.start_server("api")[1]


def running():
    """Each process's parent, by id, without those that have ended."""
    table = subprocess.check_output(["ps", "-A", "-o", "pid=,ppid=,stat="], text=True)
    return {int(pid): int(parent) for pid, parent, state in map(str.split, table.splitlines()) if state[0] != "Z"}


def test_run_carries_on_after_ctrl_c_or_a_kill_and_leaves_no_process(commands, pplm, job_file, tmp_path):
    job, output = job_file(samples_per_prompt=30), tmp_path / "new" / "out.parquet"
    ids = set()
    for stop, status in ((signal.SIGINT, 130), (signal.SIGKILL, -9)):
        run = commands.start("run", job, "-o", output)
        wait_for(lambda run=run: len(set(re.findall(r"(\d+)/180", run.output()))) > 1)
        (worker,) = [pid for pid, parent in running().items() if parent == run.pid]
        run.send_signal(stop)
        assert run.wait(60) == status
        wait_for(lambda worker=worker: worker not in running(), 30)
        assert not output.exists()
        ids.add(re.search(r"Job (\w+)", run.output())[1])

    printed = pplm("run", job, "-o", output, whole=True)
    assert ids == {re.search(r"Job (\w+)", printed)[1]}
    assert "\n0/180" not in printed
    expected = generate(json.loads(job.read_bytes())["spec"], device="cpu")
    assert pq.read_table(output)["token_ids"].to_pylist() == [sample.token_ids for sample in expected]


def test_serve_restarts_a_dead_worker_and_keeps_its_samples_once_stopped(
    commands, invoke, job_file, tmp_path, monkeypatch
):
    server, http = commands.start_server("serve", "--devices", "cpu")
    (worker,) = wait_for(lambda: [pid for pid, parent in running().items() if parent == server.pid])
    os.kill(worker, signal.SIGKILL)
    monkeypatch.setenv("PPLM_URL", str(http.base_url))
    printed = invoke("run", job_file(), "-o", "out.jsonl", whole=True)
    written = [json.loads(line) for line in (tmp_path / "out.jsonl").read_text().splitlines()]

    assert "spec.prompts[0]" in invoke("run", job_file(prompts=["1" * 200]), "-o", "long.jsonl", status=1)
    server.terminate()
    assert server.wait(60) == 0

    monkeypatch.delenv("PPLM_URL")
    stored = invoke("samples", re.search(r"Job (\w+)", printed)[1], "--json")
    assert sorted(stored, key=lambda sample: sample["index"]) == written and len(stored) == 6


def test_run_ends_when_its_worker_cannot_start(invoke, job_file, monkeypatch, capfd):
    monkeypatch.setenv("PPLM_DEVICE", "abacus")
    assert "Its error is above" in invoke("run", job_file(), "-o", "out.csv", status=1)
    assert 'no device "abacus"' in capfd.readouterr().err


def test_a_body_far_too_large_is_refused_before_it_is_sent(api):
    with socket.create_connection(("127.0.0.1", api.base_url.port), 30) as connection:
        headers = f"Host: localhost\r\nContent-Length: {100 * limits.BODY_BYTES}"
        connection.sendall(f"POST /v1/jobs HTTP/1.1\r\n{headers}\r\n\r\n".encode())
        head, body = connection.makefile("rb").read().split(b"\r\n\r\n")
    assert b"application/problem+json" in head
    assert json.loads(body)["code"] == "body_too_large"


def test_the_docs_page_lists_the_routes_in_a_browser(api, program, tmp_path):
    quiet = ["--disable-gpu", "--no-first-run", "--disable-background-networking", "--disable-component-update"]
    as_root = ["--no-sandbox"] if os.geteuid() == 0 else []
    browser = [program("chromium"), "--headless", *quiet, *as_root, f"--user-data-dir={tmp_path / 'browser'}"]
    page = subprocess.check_output(
        [*browser, "--virtual-time-budget=9000", "--dump-dom", f"{api.base_url}/docs"], text=True, timeout=120
    )
    assert 'data-path="/v1/jobs/{id}/export"' in page
