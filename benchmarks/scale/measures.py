"""What is measured on a running deployment."""

import re
import statistics
import time
from datetime import datetime
from pathlib import Path
from typing import Any

import httpx

from benchmarks.speed.bench import Target
from pplm.datasets.export.formats import FORMATS
from pplm.spec.job import ACTIVE
from tests.support.processes import Processes

CONDITIONS = 10
_ROUNDS = 100


def submit(http: httpx.Client, samples: int, prompts: int, batch_size: int) -> tuple[str, float]:
    """The job's id, and the seconds until it was accepted."""
    spec = {
        "prompts": [f"The story of number {at} begins" for at in range(prompts)],
        "conditions": [{"name": str(at)} for at in range(CONDITIONS)],
        "samples_per_prompt": samples // prompts // CONDITIONS,
        "batch_size": batch_size,
    }
    response = http.post("/v1/jobs", json={"spec": spec}).raise_for_status()
    return response.json()["id"], response.elapsed.total_seconds()


def seconds_to_run(http: httpx.Client, job_id: str) -> float:
    """From its first claim to its end."""
    while (job := http.get(f"/v1/jobs/{job_id}").raise_for_status().json())["status"] in ACTIVE:
        time.sleep(1)
    if job["status"] != "succeeded":
        raise SystemExit(f"The job did not finish: {job['error']}")
    return (datetime.fromisoformat(job["finished_at"]) - datetime.fromisoformat(job["started_at"])).total_seconds()


def reading(http: httpx.Client, sizes: dict[str, int]) -> list[Target]:
    """sizes: of a small job and a large one, by id. They take turns."""
    targets = []
    for name, path in (("Poll", "/v1/jobs/{}"), ("Last page of 100", "/v1/jobs/{}/samples?after={}")):
        urls = [path.format(job_id, size - 100) for job_id, size in sizes.items()]
        rounds = [[http.get(url).raise_for_status().elapsed.total_seconds() for url in urls] for _ in range(_ROUNDS)]
        small, large = map(statistics.median, zip(*rounds, strict=True))
        print(f"{name}: {small * 1000:.1f} ms of the small job, {large * 1000:.1f} ms of the large one")
        targets.append(Target(f"{name}, large against small", large / small, most=2))
    return targets


def exporting(processes: Processes, sizes: dict[str, int]) -> list[Target]:
    """Each export has a new API process, since a peak cannot be reset."""
    targets = []
    for form in FORMATS:
        peaks = []
        for job_id, size in sizes.items():
            api, http = processes.start_server("api")
            with http.stream("GET", f"/v1/jobs/{job_id}/export", params={"format": form}) as response:
                length = sum(map(len, response.raise_for_status().iter_bytes()))
            peaks.append(peak_megabytes(api))
            took = f"{length / 1e6:,.0f} MB in {response.elapsed.total_seconds():.1f} s"
            print(f"Export of {size:,} as {form}: {took}, peak memory {peaks[-1]:.0f} MB", flush=True)
            api.terminate()
        targets.append(
            Target(f"Peak memory of a {form} export at ten times the samples", peaks[1] / peaks[0], most=1.1)
        )
    return targets


def peak_megabytes(process: Any) -> float:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[0]) * 1024 / 1e6
