"""A job through HTTP, Redis and PostgreSQL, from its submission to the end of its download, against the bare engine."""

import time
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import httpx

from benchmarks.speed.bench import Bench, Target, Work, print_table
from pplm.spec.job import ACTIVE
from tests.support.processes import Processes
from tests.support.servers import Postgres, Redis, installed

POLL_SECONDS = 0.2
BARE, SERVED = "The bare engine", "Through HTTP, Redis and PostgreSQL"


def measure(bench: Bench, samples: int) -> list[Target]:
    prompts = list(islice(cycle(bench.prompts), samples))
    decoding_shares: list[float] = []
    settings = bench.settings()
    with TemporaryDirectory() as folder, Redis(installed) as redis, Postgres(installed, fsync=True) as postgres:
        settings |= {"PPLM_HOME": folder, "PPLM_BROKER_URL": redis.url, "PPLM_DATABASE_URL": postgres.new_database()}
        processes = Processes(Path(folder), show_logs=False, **settings)
        with processes:
            processes.run("migrate")
            _, http = processes.start_server("api")
            processes.start_worker()

            def served(tokens: int) -> Work:
                start = time.perf_counter()
                job = run_job(http, bench.spec(tokens, prompts=prompts))
                decoding = samples * tokens / job["resolved"]["tokens_per_second"]
                decoding_shares.append(decoding / (time.perf_counter() - start))
                return Work(samples * tokens)

            timings = bench.take_turns({BARE: bench.engine(prompts=prompts), SERVED: served})
    print_table(timings, {"Speed ÷ the bare engine's": lambda own: own / timings[BARE].rate})
    print(f"\nThe worker was decoding for at least {min(decoding_shares[1:]):.1%} of each served job's time.")
    return [Target(f"{samples:,} samples served, against bare", timings[SERVED].rate / timings[BARE].rate, 0.95)]


def run_job(http: httpx.Client, spec: dict[str, Any]) -> Any:
    job = http.post("/v1/jobs", json={"spec": spec}).raise_for_status().json()
    while job["status"] in ACTIVE:
        time.sleep(POLL_SECONDS)
        job = http.get(f"/v1/jobs/{job['id']}").raise_for_status().json()
    if http.get(f"/v1/jobs/{job['id']}/export", params={"format": "jsonl"}).content.count(b"\n") < len(spec["prompts"]):
        raise SystemExit(f"The job did not finish: {job['error']}")
    return job
