"""Measures a large job and the queue's throughput, and fails if a target is missed."""

import argparse
import math
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.scale.measures import CONDITIONS, exporting, reading, seconds_to_run, submit
from benchmarks.speed.bench import Target
from tests.support.processes import Processes
from tests.support.servers import Postgres, Redis, installed

SMALL, GPU_BATCH = 1000, 512


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scale", description=__doc__)
    parser.add_argument("--embedded", action="store_true", help="SQLite in place of Redis and PostgreSQL")
    parser.add_argument("--samples", type=int, default=1_000_000, help="a multiple of 1,000")
    parser.add_argument("--workers", type=int, default=2)
    options = parser.parse_args(arguments)
    with ExitStack() as own:
        folder = Path(own.enter_context(TemporaryDirectory()))
        settings = dict.fromkeys(["PPLM_MODELS", "PPLM_API_TOKEN", "PPLM_BROKER_URL", "PPLM_DATABASE_URL"], "")
        if not options.embedded:
            settings["PPLM_BROKER_URL"] = own.enter_context(Redis(installed)).url
            settings["PPLM_DATABASE_URL"] = own.enter_context(Postgres(installed, fsync=True)).new_database()
        processes = own.enter_context(Processes(folder, show_logs=False, PPLM_HOME=str(folder), **settings))
        targets = _measure(processes, options.samples, options.workers)
    print("", *targets, sep="\n")
    return int(not all(target.is_met for target in targets))


def _measure(processes: Processes, samples: int, workers: int) -> list[Target]:
    processes.run("migrate")
    _, http = processes.start_server("api")
    targets = []
    for prompts in (samples // 1000, samples // CONDITIONS):
        job_id, seconds = submit(http, samples, prompts, GPU_BATCH)
        http.post(f"/v1/jobs/{job_id}/cancel")
        targets.append(
            Target(f"Accepting {samples:,} samples of {prompts:,} prompts, against a second", seconds, most=1)
        )

    for _ in range(workers):
        processes.start_worker([sys.executable, "-m", "benchmarks.scale.fake"])
    ids = []
    for size, batch_size in ((SMALL, 1), (samples // 10, GPU_BATCH), (samples, GPU_BATCH)):
        ids.append(submit(http, size, max(1, size // 1000), batch_size)[0])
        seconds = seconds_to_run(http, ids[-1])
        rates = f"{math.ceil(size / batch_size) / seconds:.1f} chunks and {size / seconds:,.0f} samples a second"
        print(f"{size:,} samples in chunks of {batch_size}, {workers} workers: {seconds:.1f} s, {rates}", flush=True)
    small, tenth, large = ids
    targets += reading(http, {small: SMALL, large: samples})
    return targets + exporting(processes, {tenth: samples // 10, large: samples})


if __name__ == "__main__":
    raise SystemExit(main())
