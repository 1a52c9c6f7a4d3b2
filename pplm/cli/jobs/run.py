"""`pplm run`, `train` and `build`: submit, show progress, write the file."""

import json
from hashlib import sha256
from pathlib import Path
from typing import Any
from uuid import uuid4

from pplm.cli.connection import Connection
from pplm.cli.jobs.files import uploaded
from pplm.cli.jobs.progress import run_to_end
from pplm.cli.printing import console, print_result
from pplm.client.paths import DATASET_FORMATS, SAMPLE_FORMATS, checked_output
from pplm.errors import PplmError, invalid
from pplm.spec.job import KINDS, MAKE_SAMPLES, Job

_OUTPUTS = {
    **dict.fromkeys(KINDS, (".json", ".jsonl")),  # a training job's metrics
    **dict.fromkeys(MAKE_SAMPLES, SAMPLE_FORMATS),
    "build_dataset": DATASET_FORMATS,
}


def run_job(client: Connection, asked: dict[str, Any], folder: Path, output: Path | None, as_json: bool) -> None:
    settings, kind = client.settings, str(asked.get("kind") or "generate")
    if output is None and kind in MAKE_SAMPLES:
        raise invalid("--output", "is required. Name the file for the samples, such as -o samples.jsonl.")
    if output and kind in _OUTPUTS:
        checked_output(output, _OUTPUTS[kind], "--output")
    asked = uploaded(client, asked, folder)
    # An unfinished run leaves its idempotency key behind, so that the same command finds the same job.
    identity = json.dumps([settings.url, output and str(output.resolve()), asked], sort_keys=True)
    key_file = settings.in_home(f"runs/{sha256(identity.encode()).hexdigest()}")
    key = (key_file.read_text() if key_file.exists() else "") or uuid4().hex
    key_file.write_text(key)

    job = client.submit(asked, idempotency_key=key)
    if job.status in ("failed", "cancelled"):
        job = client.resume(job)
    announce(job)
    try:
        job = run_to_end(client, job)
    except KeyboardInterrupt:
        console.print(f"Interrupted{'; the server goes on' if settings.url else ''}. The same command carries on.")
        raise
    if output:
        try:
            _write(client, job, output)
        except OSError as error:
            raise PplmError(
                f"Could not write {output}: {error.strerror}. Mend that; the same command then only downloads it."
            ) from error
    print_result(job, as_json)
    key_file.unlink(missing_ok=True)


def announce(job: Job) -> None:
    model = (
        f" {'from' if job.kind in MAKE_SAMPLES else 'for'} {job.resolved['model']}" if "model" in job.resolved else ""
    )
    console.print(f"Job {job.id}: {job.progress.total:,} {job.progress.unit}{model}")


def _write(client: Connection, job: Job, output: Path) -> None:
    if job.kind == "generate":
        client.export(job, output)
        speed, seed = job.resolved["tokens_per_second"], job.resolved["seed"]
        console.print(f"Wrote {job.progress.done:,} samples to {output} ({speed:,.0f} tokens/s, seed {seed})")
    elif job.kind == "embed":
        client.export(job, output)
        console.print(f"Wrote {job.progress.done:,} embeddings to {output}")
    elif job.kind == "build_dataset":
        client.export_dataset(job, output)
        console.print(f"Wrote the dataset to {output}")
    else:
        output.write_text(json.dumps(job.result) + "\n")
