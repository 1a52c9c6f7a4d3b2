"""Seeing a job through: `run_job` submits, follows and downloads it, and `pplm run` does so for any job's file."""

import json
from collections.abc import Collection
from hashlib import sha256
from pathlib import Path
from typing import Any
from uuid import uuid4

import click

from pplm.cli.connection import Connection
from pplm.cli.jobs.files import read_job
from pplm.cli.jobs.preview import preview
from pplm.cli.jobs.progress import announce, follow
from pplm.cli.options import FILE, OUTPUT, OUTPUT_HELP, connect, json_flag
from pplm.cli.printing import console, print_result
from pplm.client.paths import DATASET_FORMATS, SAMPLE_FORMATS, checked_output
from pplm.errors import PplmError, invalid
from pplm.jobs.registry import KINDS, kind_of
from pplm.spec.job import Job

_EXTENSIONS: dict[str, Collection[str]] = {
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
    """Submit a job, follow it to its end, and write what it made.

    folder: where the files that it names are looked for. clone_of: the job to which `asked` holds the changes.
    """
    settings, kind = client.settings, kind_of(asked.get("kind"))
    if output is None and kind.output in ("samples", "embeddings"):
        raise invalid("--output", "is required. Name the file for the samples, such as -o samples.jsonl.")
    if output and kind in KINDS.values():  # else the server says what is wrong with the kind
        checked_output(output, _EXTENSIONS[kind.output], "--output")
    asked = client.with_uploads(asked, folder)

    # An unfinished run leaves its idempotency key behind, so that the same command finds the same job.
    command = json.dumps([settings.url, output and str(output.resolve()), asked, *filter(None, [clone_of])])
    key_file = settings.in_home(f"runs/{sha256(command.encode()).hexdigest()}")
    key = (key_file.read_text() if key_file.exists() else "") or uuid4().hex
    key_file.write_text(key)

    if clone_of:
        job = client.clone(clone_of, {name: asked[name] for name in asked if name != "kind"}, idempotency_key=key)
    else:
        job = client.submit(asked, idempotency_key=key)
    if job.status in ("failed", "cancelled"):
        job = client.resume(job)
    announce(job)
    try:
        job = follow(client, job, is_own=True)
    except KeyboardInterrupt:
        console.print(f"Interrupted{'; the server goes on' if settings.url else ''}. The same command carries on.")
        raise
    if output:
        try:
            _write(client, job, output)
        except OSError as error:
            fix = "Mend that; the same command then only downloads it"
            raise PplmError(f"Could not write {output}: {error.strerror}. {fix}.") from error
    print_result(job, as_json)
    key_file.unlink(missing_ok=True)


def _write(client: Connection, job: Job, output: Path) -> None:
    made = kind_of(job.kind).output
    if made == "dataset":
        client.export_dataset(job, output)
        console.print(f"Wrote the dataset to {output}")
    elif made == "metrics":
        output.write_text(json.dumps(job.result) + "\n")
    else:
        client.export(job, output)
        speed = job.resolved.get("tokens_per_second") if made == "samples" else None
        facts = "" if speed is None else f" ({speed:,.0f} tokens/s, seed {job.resolved.get('seed')})"
        console.print(f"Wrote {job.progress.done:,} {made} to {output}{facts}")


@click.command()
@click.argument("job_file", type=FILE)
@click.option("-o", "--output", type=OUTPUT, help=f"{OUTPUT_HELP} A training job takes a .json for its metrics.")
@click.option("--preview", "samples", type=click.IntRange(1, 1000), metavar="N", help="Only show about N samples.")
@json_flag
def run(job_file: Path, output: Path | None, samples: int | None, as_json: bool) -> None:
    """Run a job from a JSON or YAML file, and write what it makes.

    The job goes to PPLM_URL if that is set, and otherwise runs here. After an interruption, the same command
    carries on.
    """
    if samples is None:
        run_job(connect(), read_job(job_file), job_file.parent, output, as_json)
        return
    if output:
        console.print(f"A preview writes no file, so {output} is left alone.")
    click.get_current_context().invoke(preview, job_file=job_file, samples=samples, as_json=as_json)
