"""Polls and exports a job while other clients have stalled, and fails if a poll takes over a second."""

import argparse
import random
import socket
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx

from pplm.settings import Settings
from pplm.spec.generation.generate import DEFAULT_MODEL
from pplm.store.database import Database
from pplm.store.queue import leases, phases
from tests.support.processes import Processes
from tests.support.stack import fake_sample

_UNFINISHED = b"POST /v1/jobs HTTP/1.1\r\nHost: localhost\r\nContent-Length: 99\r\n\r\n{"
_POLL_SECONDS = 0.1


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scale.clients", description=__doc__)
    parser.add_argument("--clients", type=int, default=100, help="of each kind")
    parser.add_argument("--samples", type=int, default=20_000)
    options = parser.parse_args()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory()))
        own = {"PPLM_HOME": str(folder), "PPLM_DATABASE_URL": "", "PPLM_BROKER_URL": "", "PPLM_API_TOKEN": ""}
        processes = stack.enter_context(Processes(folder, show_logs=False, **own))
        processes.run("migrate")
        _, http = processes.start_server("api")
        job = f"/v1/jobs/{_stored_job(http, Database(Settings(home=folder)), options.samples)}"
        export = f"{job}/export?partial=true"
        alone = _seconds(http, export)
        for request in (f"GET {export} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode(), _UNFINISHED) * options.clients:
            stack.enter_context(socket.create_connection(("127.0.0.1", http.base_url.port))).sendall(request)
        honest, polls = stack.enter_context(ThreadPoolExecutor(1)).submit(_seconds, http, export), list[float]()
        while not (polls and honest.done()):
            polls.append(_seconds(http, job))
            time.sleep(_POLL_SECONDS)
        print(f"With {options.clients} stalled readers and as many stalled writers:")
        print(
            f"{len(polls)} polls took {statistics.median(polls):.3f} s at the median, and {max(polls):.3f} s at most."
        )
        print(f"An export of {options.samples:,} samples took {honest.result():.1f} s, against {alone:.1f} s alone.")
    return int(max(polls) > 1)


def _stored_job(http: httpx.Client, database: Database, samples: int) -> str:
    """A job with made-up samples of 40 tokens, stored as a worker would store them."""
    spec = {"prompts": ["A"], "conditions": [{"name": "plain"}], "samples_per_prompt": samples}
    job_id: str = http.post("/v1/jobs", json={"spec": spec}).raise_for_status().json()["id"]
    claimant, draw = leases.Claimant("benchmark", [DEFAULT_MODEL], "cpu", 600), random.Random(0)
    tokens = (draw.choices(range(50_000), k=40) for _ in range(samples))
    made = [fake_sample(at, "".join(f" {each:x}" for each in own), token_ids=own) for at, own in enumerate(tokens)]
    if lease := leases.claim(database, claimant):
        phases.complete_prepare(database, lease, {"device": "cpu"}, [[(0, samples)]], [])
    if lease := leases.claim(database, claimant):
        phases.complete_chunk(database, lease, made, 1)
    return job_id


def _seconds(http: httpx.Client, path: str) -> float:
    start = time.perf_counter()
    http.get(path, timeout=300).raise_for_status()
    return time.perf_counter() - start


if __name__ == "__main__":
    raise SystemExit(main())
