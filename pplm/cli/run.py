"""`pplm run`: submit, show progress, write the file."""

import json
import logging
import os
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from datetime import timedelta
from hashlib import sha256
from pathlib import Path
from uuid import uuid4

import click
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from pplm.cli.connection import call_webhooks, connect
from pplm.cli.evaluate import describe_training
from pplm.cli.supervisor import Supervisor
from pplm.client import Client
from pplm.datasets.export import FORMATS
from pplm.errors import PplmError, invalid, quoted
from pplm.settings import Settings
from pplm.spec import limits
from pplm.spec.job import ACTIVE, Job
from pplm.spec.parsing import read_json

_POLL_SECONDS = 0.5
console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def run_job(settings: Settings, job_file: Path, output: Path | None) -> None:
    body = _read_job(job_file)
    asked = read_json(body)
    trains = isinstance(asked, dict) and asked.get("kind") not in (None, "generate")
    if output is None and not trains:
        raise invalid("--output", "is required. Name the file for the samples, such as -o samples.jsonl.")
    form = _checked_format(output, ("json", "jsonl") if trains else FORMATS) if output else ""
    # An unfinished run leaves its idempotency key behind, so that the same command finds the same job.
    identity = json.dumps([settings.url, output and str(output.resolve()), asked], sort_keys=True)
    key_file = settings.in_home(f"runs/{sha256(identity.encode()).hexdigest()}")
    key = (key_file.read_text() if key_file.exists() else "") or uuid4().hex
    key_file.write_text(key)

    client = connect(settings)
    job = client.submit(body, key)
    if job.status in ("failed", "cancelled"):
        job = client.resume(job.id)
    size = f"{job.progress.total:,} {job.progress.unit}"
    console.print(f"Job {job.id}: {size} {'for' if trains else 'from'} {job.resolved['model']}")
    try:
        job = _follow(client, job) if settings.url else _work_here(settings, client, job)
    except KeyboardInterrupt:
        console.print(f"Interrupted{'; the server goes on' if settings.url else ''}. The same command carries on.")
        raise

    for warning in job.warnings:
        console.print(f"Warning: {warning}")
    if job.error:
        raise PplmError(f"The job failed. {job.error.detail}", job.error.code)
    if job.status == "cancelled":
        raise PplmError("The job was cancelled. The same command carries on with it.")
    if trains:
        click.echo(describe_training(job))
        if output:
            output.write_text(json.dumps(job.result) + "\n")
    elif output:
        _download(client, job, form, output)
        speed, seed = job.resolved["tokens_per_second"], job.resolved["seed"]
        console.print(f"Wrote {job.progress.done:,} samples to {output} ({speed:,.0f} tokens/s, seed {seed})")
    key_file.unlink(missing_ok=True)


def _checked_format(output: Path, formats: Collection[str]) -> str:
    form = output.suffix.lower().removeprefix(".")
    if form not in formats:
        raise invalid("--output", f"{quoted(output.name)} names no format. End it with .{', .'.join(formats)}.")
    output.parent.mkdir(parents=True, exist_ok=True)
    if not os.access(output.parent, os.W_OK):
        raise invalid("--output", f"{quoted(str(output.parent))} cannot be written to. Choose another folder.")
    return form


def _read_job(job_file: Path) -> bytes:
    with job_file.open("rb") as file:
        body = file.read(limits.BODY_BYTES + 1)
    if len(body) > limits.BODY_BYTES:
        raise invalid(str(job_file), f"is larger than {limits.BODY_BYTES // 2**20} MiB. Split it into several jobs.")
    return body


def _work_here(settings: Settings, client: Client, job: Job) -> Job:
    with Supervisor([settings.device] if job.status in ACTIVE else [], logging.WARNING) as workers:
        try:
            return _follow(client, job, workers.check)
        except BaseException:
            # Left active, the job would take its share of the next run's worker.
            with suppress(PplmError):
                client.cancel(job.id)
            raise
        finally:
            if job.webhook:
                call_webhooks(settings)


def _follow(client: Client, job: Job, check: Callable[[], None] | None = None) -> Job:
    """A bar on a terminal, and elsewhere a line for each change. `check` is for a worker of this command's own."""
    columns = (BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False))
    with Progress(*columns, console=console, disable=not console.is_terminal) as bar:
        task, last = bar.add_task("", total=job.progress.total), None
        while True:
            done, total, stage = job.progress.done, job.progress.total, (not check and job.waiting) or _stage(job)
            eta = job.progress.eta_seconds
            description = f"{stage}, {timedelta(seconds=round(eta))} left" if eta else stage
            bar.update(task, completed=done, description=description)
            if bar.disable and (done, stage) != last:
                console.print(f"{done:,}/{total:,} {description}")
            last = done, stage
            if job.status not in ACTIVE:
                return job
            time.sleep(_POLL_SECONDS)
            if check:
                check()
            job = client.get(job.id)


def _stage(job: Job) -> str:
    if job.status != "running":
        return "waiting for a worker" if job.status == "queued" else job.status
    if "device" not in job.resolved:
        return "loading the model"
    return "generating" if job.kind == "generate" else "training"


def _download(client: Client, job: Job, form: str, output: Path) -> None:
    """The output appears whole or not at all."""
    unfinished = output.with_name(f".{job.id}.part")
    try:
        with unfinished.open("wb") as file:
            client.export(job.id, form, file)
        unfinished.replace(output)
    except OSError as error:
        raise PplmError(
            f"Could not write {output}: {error.strerror}. Mend that; the same command then only downloads the samples."
        ) from error
    finally:
        unfinished.unlink(missing_ok=True)
