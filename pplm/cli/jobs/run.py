"""`pplm run`, `synthesize`, `train`, `build` and `clone`: submit, show progress, write the file."""

import json
from collections.abc import Collection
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
from pplm.jobs.kind import Output
from pplm.jobs.registry import KINDS, kind_of
from pplm.spec.job import Job

_EXTENSIONS: dict[Output, Collection[str]] = {
    "samples": SAMPLE_FORMATS,
    "embeddings": SAMPLE_FORMATS,
    "dataset": DATASET_FORMATS,
    "metrics": (".json", ".jsonl"),
}


def run_job(
    client: Connection,
    asked: dict[str, Any],
    folder: Path,
    output: Path | None,
    as_json: bool,
    clone_of: str | None = None,
) -> None:
    """clone_of: the job of which `asked` holds the kind and the changes."""
    settings, kind = client.settings, kind_of(asked.get("kind"))
    if output is None and kind.output in ("samples", "embeddings"):
        raise invalid("--output", "is required. Name the file for the samples, such as -o samples.jsonl.")
    if output and kind in KINDS.values():  # else the server says what is wrong with the kind
        checked_output(output, _EXTENSIONS[kind.output], "--output")
    asked = uploaded(client, asked, folder)
    # An unfinished run leaves its idempotency key behind, so that the same command finds the same job.
    identity = json.dumps([settings.url, output and str(output.resolve()), asked, *filter(None, [clone_of])])
    key_file = settings.in_home(f"runs/{sha256(identity.encode()).hexdigest()}")
    key = (key_file.read_text() if key_file.exists() else "") or uuid4().hex
    key_file.write_text(key)

    if clone_of:
        job = client.clone(clone_of, {name: asked[name] for name in asked.keys() - {"kind"}}, idempotency_key=key)
    else:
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
        f" {'from' if kind_of(job.kind).stores_samples else 'for'} {job.resolved['model']}"
        if "model" in job.resolved
        else ""
    )
    console.print(f"Job {job.id}: {job.progress.total:,} {job.progress.unit}{model}")


def _write(client: Connection, job: Job, output: Path) -> None:
    made = kind_of(job.kind).output
    if made == "samples":
        client.export(job, output)
        speed, seed = job.resolved.get("tokens_per_second"), job.resolved.get("seed")
        facts = "" if speed is None else f" ({speed:,.0f} tokens/s, seed {seed})"
        console.print(f"Wrote {job.progress.done:,} samples to {output}{facts}")
    elif made == "embeddings":
        client.export(job, output)
        console.print(f"Wrote {job.progress.done:,} embeddings to {output}")
    elif made == "dataset":
        client.export_dataset(job, output)
        console.print(f"Wrote the dataset to {output}")
    else:
        output.write_text(json.dumps(job.result) + "\n")
