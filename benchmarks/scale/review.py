"""Times searching, sorting, deciding on and downloading the rows of a large dataset, and filtering a job's samples.

The API runs in this process, on SQLite. The rows are made-up words, stored directly.
"""

import argparse
import json
import time
from collections.abc import Iterator, Sequence
from itertools import accumulate
from pathlib import Path
from random import Random
from statistics import median
from string import ascii_lowercase
from tempfile import TemporaryDirectory
from typing import Any

from flask.testing import FlaskClient

from pplm.settings import Settings
from pplm.spec import limits
from pplm.spec.datasets.dataset import DatasetRow
from pplm.spec.sample import Sample, Scores
from pplm.store.database import Database
from pplm.store.queue import leases, phases
from pplm.store.results import datasets
from pplm_api.app import create_app

LABELS = ("space", "food")
_REPEATS = 3
_TEXTS = 10_007  # different ones


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scale.review", description=__doc__)
    parser.add_argument("--rows", type=int, default=limits.DATASET_SAMPLES, help="a multiple of 1,000")
    parser.add_argument("--home", type=Path, help="a folder that keeps the database for the next run")
    options = parser.parse_args(arguments)
    with TemporaryDirectory() as scratch:
        app = create_app(settings := Settings(home=options.home or Path(scratch)))
        http = app.test_client()
        if not _get(http, "/v1/datasets")["items"]:
            _fill(http, app.extensions["pplm"].database, settings, options.rows)
        print("| Request | Matches | Seconds |\n|---|---|---|")
        for name, matches, seconds in _timings(http):
            print(f"| {name} | {matches:,} | {seconds:.2f} |", flush=True)
    return 0


def _timings(http: FlaskClient) -> Iterator[tuple[str, int, float]]:
    (dataset,), job = _get(http, "/v1/datasets")["items"], _get(http, "/v1/jobs")["items"][-1]
    rows, samples = f"/v1/datasets/{dataset['id']}/rows", f"/v1/jobs/{job['id']}/samples"
    page = _get(http, f"{rows}?sort=-doubt&limit={limits.PAGE}")
    word, start = max(page["items"][0]["text"].split(), key=len), time.perf_counter()
    decided = http.patch(rows, json={"rows": [{"row": each["row"], "status": "rejected"} for each in page["items"]]})
    yield "Reject rows", len(decided.get_json()["items"]), time.perf_counter() - start
    for name, url in {
        "Undecided rows, most doubtful first": f"{rows}?sort=-doubt&status=undecided&after={page['items'][-1]['row']}",
        "One label's, most doubtful first": f"{rows}?sort=-doubt&label=space",
        "Rows with a word": f"{rows}?sort=-doubt&q={word}",
        "Rows by length": f"{rows}?sort=length",
        "Samples above a score, best first": f"{samples}?min_score=0.9&sort=-score",
    }.items():
        times = []
        for _ in range(_REPEATS):
            start, total = time.perf_counter(), _get(http, url)["total"]
            times.append(time.perf_counter() - start)
        yield name, total, median(times)
    start = time.perf_counter()
    with http.get(f"/v1/datasets/{dataset['id']}/export?reviewed=true&sort=-doubt&split=test") as response:
        count = sum(piece.count(b"\n") for piece in response.iter_encoded())
    yield "Download one split as JSONL, sorted", count, time.perf_counter() - start


def _fill(http: FlaskClient, database: Database, settings: Settings, count: int) -> None:
    claimant, draw = leases.Claimant("benchmark", settings.models, "cpu", 3600), Random(0)
    words = ["".join(draw.choices(ascii_lowercase, k=draw.randint(2, 7))) for _ in range(20_000)]
    zipf = list(accumulate(1 / rank for rank in range(1, len(words) + 1)))
    texts = [" ".join(draw.choices(words, cum_weights=zipf, k=32)) for _ in range(_TEXTS)]
    pages = [range(start, start + limits.PAGE) for start in range(0, count, limits.PAGE)]

    def claim() -> leases.Lease:
        if lease := leases.claim(database, claimant):
            return lease
        raise RuntimeError("The job has no step left.")

    def shared(at: int) -> dict[str, Any]:
        scores = Scores(
            perplexity=5 + 45 * draw.random(), distinct=1, attributes={each: draw.random() for each in LABELS}
        )
        return {
            "index": at,
            "condition": LABELS[at % 2],
            "prompt_id": "0",
            "prompt": "",
            "metadata": {},
            "scores": scores,
        }

    conditions = [{"name": label, "attributes": [{"name": label}]} for label in LABELS]
    spec = {"prompts": [""], "conditions": conditions, "samples_per_prompt": count // 2}
    job = http.post("/v1/jobs", json={"spec": spec}).get_json()
    phases.complete_prepare(database, claim(), {"device": "cpu"}, [[(page.start, page.stop)] for page in pages], [])
    fixed: dict[str, Any] = {"prompt_index": 0, "token_ids": [12_345] * 40, "finish_reason": "length", "accepted": True}
    for page in pages:
        made = [Sample(**shared(at), **fixed, sample_index=at, completion=texts[at % _TEXTS]) for at in page]
        phases.complete_chunk(database, claim(), made, 1)
    phases.complete_job(database, claim(), {})

    http.post("/v1/jobs", json={"kind": "build_dataset", "spec": {"name": "benchmark", "jobs": [job["id"]]}})
    lease, origin, tested = claim(), {"job": job["id"], "model": job["resolved"]["model"]}, count // 10
    for page in pages:
        rows = [
            DatasetRow(
                **shared(at),
                **origin,
                text=texts[at % _TEXTS],
                label=LABELS[at % 2],
                split="test" if at < tested else "train",
            )
            for at in page
        ]
        datasets.write_rows(database, lease, page, rows, [(draw.random(), draw.choice(LABELS)) for _ in page])
    counts = {
        "rows": count,
        "labels": dict.fromkeys(LABELS, count // 2),
        "splits": {"test": tested, "train": count - tested},
    }
    rest = {"spec": {}, "sources": {job["id"]: job["resolved"]}, "report": {}, "warnings": []}
    datasets.complete_dataset(database, lease, {"name": "benchmark", **counts, **rest})


def _get(http: FlaskClient, url: str) -> Any:
    return json.loads(http.get(url).data)


if __name__ == "__main__":
    raise SystemExit(main())
