"""Concurrent requests to the OpenAI endpoint, a prompt each, against one job of all their prompts."""

import asyncio
import time
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import httpx
from openai import AsyncOpenAI

from benchmarks.speed.bench import TOPIC, Bench, Target, Work, print_table
from pplm.spec.job import ACTIVE
from tests.support.processes import Processes

_POLL_SECONDS = 0.05
_CONDITIONS: dict[str, dict[str, Any]] = {"unsteered": {}, "steered": {"attributes": [TOPIC]}}


def measure(bench: Bench) -> list[Target]:
    """Both go through one API and worker on SQLite, and are timed at the client until the last text has arrived."""
    settings = bench.settings()
    with TemporaryDirectory() as folder, Processes(Path(folder), False, PPLM_HOME=folder, **settings) as processes:
        processes.run("migrate")
        processes.start("worker")
        _, http = processes.start_server("api")
        contenders = {}
        for name, condition in _CONDITIONS.items():
            contenders[f"One job, {name}"] = partial(_one_job, bench, http, condition)
            contenders[f"Requests, {name}"] = partial(_requests, bench, http, condition)
        timings = bench.take_turns(contenders)
    print_table(timings, {"Speed ÷ the unsteered job's": lambda own: own / timings["One job, unsteered"].rate})
    return [
        Target(
            f"{len(bench.prompts)} {name} requests at once, against one job",
            timings[f"Requests, {name}"].rate / timings[f"One job, {name}"].rate,
            0.7,
        )
        for name in _CONDITIONS
    ]


def _one_job(bench: Bench, http: httpx.Client, condition: dict[str, Any], tokens: int) -> Work:
    spec = bench.spec(tokens, conditions=[{"name": "own", **condition}])
    job = http.post("/v1/jobs", json={"spec": spec}).raise_for_status().json()
    while job["status"] in ACTIVE:
        time.sleep(_POLL_SECONDS)
        job = http.get(f"/v1/jobs/{job['id']}").raise_for_status().json()
    samples = http.get(f"/v1/jobs/{job['id']}/samples", params={"limit": 1000}).json()["items"]
    return Work(sum(len(sample["token_ids"]) for sample in samples))


def _requests(bench: Bench, http: httpx.Client, condition: dict[str, Any], tokens: int) -> Work:
    extra = {"pplm": {**condition, "decoding": {"min_new_tokens": tokens}}}

    async def send_all() -> int:
        async with AsyncOpenAI(base_url=f"{http.base_url}/openai/v1", api_key="none") as client:
            send = partial(client.completions.create, model=bench.model, max_tokens=tokens, extra_body=extra)
            replies = await asyncio.gather(*(send(prompt=each, seed=at) for at, each in enumerate(bench.prompts)))
        return sum(reply.usage.completion_tokens for reply in replies if reply.usage)

    return Work(asyncio.run(send_all()))
