"""Measures how `synthesize` spreads over workers, on Redis and PostgreSQL, and fails if a target is missed."""

import argparse
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import wordfreq
from ruamel.yaml import YAML
from sqlalchemy import text

from benchmarks.scale.measures import peak_megabytes, seconds_to_run
from benchmarks.speed.bench import Target
from pplm.jobs.synthesize.pipeline import SynthesizePipeline
from pplm.settings import Settings
from pplm.store.database import Database
from pplm.writers.base import Draft, Request, Writer
from tests.support.forks import Deployment
from tests.support.remote import KEY, MODEL, MockServer
from tests.support.servers import Postgres, Redis, installed, wait_for

TASK = YAML(typ="safe").load((Path(__file__).parents[2] / "examples/support.yaml").read_text())
FAKE, SECONDS_A_ROW, REPLY_SECONDS = f"remote:{MODEL}", 0.1, 0.2


class WaitingWriter(Writer):
    """It takes as long for a row as its environment says, without computing."""

    def write(
        self, requests: Sequence[Request], batch_size: int, raise_if_cancelled: Callable[[], None]
    ) -> tuple[list[Draft], list[str]]:
        time.sleep(len(requests) * float(os.environ["SECONDS_A_ROW"]))
        words = wordfreq.top_n_list("en", 2_000)
        made = (Random(each.stream).choices(words, k=8) for each in requests)
        return [Draft("The {} of the {} is {} and {}, but {} {} with {} {}.".format(*each)) for each in made], []


def _wait_in_place_of_writing() -> None:
    patch.object(SynthesizePipeline, "writer", lambda self, backbone, task, *_: WaitingWriter(task)).start()


@contextmanager
def _deployed(**settings: str) -> Iterator[Any]:
    with TemporaryDirectory() as folder, Redis(installed) as redis, Postgres(installed, fsync=True) as postgres:
        urls = {"PPLM_BROKER_URL": redis.url, "PPLM_DATABASE_URL": postgres.new_database()}
        with Deployment(
            Path(folder), False, PPLM_LEASE_SECONDS="30", PPLM_EXTRA_MODELS=FAKE, **urls, **settings
        ) as own:
            own.start_api()
            yield own


def _add_workers(deployment: Any, count: int, *changes: Callable[[], None]) -> list[Any]:
    wanted = len(deployment.workers()) + count
    started = [deployment.start("worker", changes=changes) for _ in range(count)]
    wait_for(lambda: len(deployment.workers()) == wanted, 300)
    return started


def _run(deployment: Any, rows: int, preview: int | None = None, **fields: Any) -> tuple[float, dict[str, Any]]:
    spec = TASK | {"per_label": rows // len(TASK["labels"]), "seed": 0, "extends": False} | fields
    body, query = {"kind": "synthesize", "spec": spec}, {"preview": preview} if preview else {}
    job_id = deployment.http.post("/v1/jobs", json=body, params=query).raise_for_status().json()["id"]
    return seconds_to_run(deployment.http, job_id), deployment.job(job_id)


def pair(rows: int = 512) -> Iterator[Target]:
    """Two workers of one thread against one, with the default model, and a preview's estimate of each."""
    seconds, texts = [], []
    with _deployed() as deployment:
        for count in (1, 2):
            _add_workers(deployment, 1)
            _run(deployment, 64)  # which loads the model
            estimate = _run(deployment, rows, preview=12)[1]["resolved"]["projected_seconds"]
            took, job = _run(deployment, rows)
            seconds.append(took)
            texts.append(deployment.http.get(f"/v1/jobs/{job['id']}/export").text)
            print(f"{rows:,} rows, workers: {count}: {took:.0f} s, estimated at {estimate:.0f}", flush=True)
            yield Target(f"A preview's estimate against the time, workers: {count}", estimate / took, 0.7, 1.3)
    yield Target("The rows are the same", texts[0] == texts[1], least=1)
    yield Target("Two workers against one", seconds[0] / seconds[1], least=1.7)


def wide(rows: int = 100_000, workers: int = 32) -> Iterator[Target]:
    """Against the time that one worker would spend on waiting alone."""
    with _deployed(SECONDS_A_ROW=str(SECONDS_A_ROW)) as deployment:
        _add_workers(deployment, workers, _wait_in_place_of_writing)
        took, job = _run(deployment, rows, model=FAKE)
    alone = job["result"]["report"]["samples"] * SECONDS_A_ROW
    print(f"{rows:,} rows, {workers} workers: {took:.0f} s, of which each waits {alone / workers:.0f}", flush=True)
    yield Target(f"{workers} workers, as a share of {workers} times one", alone / took / workers, least=0.8)


def large(rows: int = 1_000_000) -> Iterator[Target]:
    """Against a tenth of the rows, with a writer that takes no time."""
    figures = []
    for count in (rows // 10, rows):
        with _deployed(SECONDS_A_ROW="0") as deployment:
            workers = _add_workers(deployment, 2, _wait_in_place_of_writing)
            took, _ = _run(deployment, count, model=FAKE)
            with Database(Settings.model_validate(deployment.environment)).read() as connection:
                size = connection.execute(text("SELECT pg_database_size(current_database())")).scalar_one() / 1e6
            figures.append((took, size, peak := max(map(peak_megabytes, workers))))
        print(f"{count:,} rows: {took:.0f} s, {size:,.0f} MB stored, a worker's peak {peak:,.0f} MB", flush=True)
    for at, name in enumerate(("Time", "Database size")):
        yield Target(f"{name} for a row, at ten times the rows", figures[1][at] / figures[0][at] / 10, most=1.25)
    yield Target("A worker's memory, in GB", figures[1][2] / 1000, most=4)


def remote(rows: int = 4_000) -> Iterator[Target]:
    """One worker against a server whose replies all take the same time."""
    with MockServer(REPLY_SECONDS) as server, _deployed(PPLM_REMOTE_URL=server.url, PPLM_REMOTE_KEY=KEY) as deployment:
        _add_workers(deployment, 1)
        took, _ = _run(deployment, rows, model=FAKE)
    writing, limit = server.times[-1] - server.times[0] + REPLY_SECONDS, server.most_at_once / REPLY_SECONDS
    print(f"{len(server.paid):,} replies, {server.most_at_once} at once: {writing:.1f} s of a job of {took:.1f}")
    yield Target("Replies a second, as a share of the limit", len(server.paid) / writing / limit, least=0.9)


def main(arguments: Sequence[str] | None = None) -> int:
    parts: dict[str, Callable[..., Iterator[Target]]] = {each.__name__: each for each in (pair, wide, large, remote)}
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scale.fleet", description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--rows", type=int)
    options = parser.parse_args(arguments)
    targets = list(parts[options.part](*filter(None, [options.rows])))
    print("", *targets, sep="\n")
    return int(not all(target.is_met for target in targets))


if __name__ == "__main__":
    raise SystemExit(main())
