"""`pplm submit`, `clone`, `watch`, `cancel`, `resume` and `priority`: the commands on a job in the queue."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from pplm.cli.connection import Connection
from pplm.cli.jobs.files import read_job
from pplm.cli.jobs.progress import follow
from pplm.cli.jobs.run import run_job
from pplm.cli.options import FILE, OUTPUT, connect, given, json_flag
from pplm.cli.printing import console, print_result, print_warnings
from pplm.errors import PplmError, invalid, quoted
from pplm.spec.job import Job


@click.command()
@click.argument("job_file", type=FILE)
@click.option("--idempotency-key", help="The same key and job give the same id again.")
@click.option("--check", is_flag=True, help="Only check the job, and print its size and warnings.")
@json_flag
def submit(job_file: Path, idempotency_key: str | None, check: bool, as_json: bool) -> None:
    """Queue a job and print its id."""
    client = connect()
    asked = client.with_uploads(read_job(job_file), job_file.parent)
    if check:
        checked = client.check(asked)
        print_warnings(checked.warnings)
        click.echo(checked.model_dump_json() if as_json else f"The job is valid: {checked.total:,} {checked.unit}.")
    else:
        _print_submitted(client, client.submit(asked, idempotency_key=idempotency_key), as_json)


@click.command()
@click.argument("job")
@click.option("--set", "settings", multiple=True, metavar="PATH=VALUE", help="Such as decoding.temperature=0.7.")
@click.option("--name")
@click.option("--priority", type=int)
@click.option("-o", "--output", type=OUTPUT, help="Wait for the job, and write what it makes as `pplm run` does.")
@json_flag
def clone(job: str, settings: Sequence[str], output: Path | None, as_json: bool, **flags: Any) -> None:
    """Queue a job again with changes to its spec, and print the new id. Its seed stays unless you set it."""
    client, changes = connect(), {"spec": _nested(settings), **given(flags)}
    if output:
        run_job(client, {**changes, "kind": client.get(job).kind}, Path(), output, as_json, clone_of=job)
    else:
        _print_submitted(client, client.clone(job, changes), as_json)


def _nested(settings: Sequence[str]) -> dict[str, Any]:
    """The fields that each PATH=VALUE sets. The value is JSON, or else plain text."""
    spec: dict[str, Any] = {}
    for setting in settings:
        path, has_value, text = setting.partition("=")
        if not (path and has_value):
            raise invalid("--set", f"{quoted(setting)} is not PATH=VALUE. Write such as decoding.top_k=40.")
        *parents, name = path.removeprefix("spec.").split(".")
        below = spec
        for parent in parents:
            if not isinstance(below := below.setdefault(parent, {}), dict):
                raise invalid("--set", f"sets both {quoted(parent)} and a field of it. Keep one.")
        try:
            below[name] = json.loads(text)
        except ValueError:
            below[name] = text
    return spec


@click.command()
@click.argument("job")
@json_flag
def watch(job: str, as_json: bool) -> None:
    """Show a job's progress until it ends. Fails unless it succeeds."""
    client = connect()
    found = client.get(job)
    try:
        print_result(follow(client, found, is_own=False), as_json)
    except PplmError as error:
        if as_json and error.code != "unavailable":
            click.echo(client.get(job).model_dump_json())
        raise


@click.command()
@click.argument("job")
@json_flag
def cancel(job: str, as_json: bool) -> None:
    """Stop a job and keep its finished samples."""
    _print_status(connect().cancel(job), as_json)


@click.command()
@click.argument("job")
@json_flag
def resume(job: str, as_json: bool) -> None:
    """Queue what a failed or cancelled job lacks."""
    client = connect()
    _print_status(resumed := client.resume(job), as_json)
    _say_why_it_waits(client, resumed)


@click.command(context_settings={"ignore_unknown_options": True})  # so that it takes a negative number
@click.argument("job")
@click.argument("value", metavar="PRIORITY", type=int)
@json_flag
def priority(job: str, value: int, as_json: bool) -> None:
    """Change a job's priority. Higher runs first, and the default is 0."""
    changed = connect().set_priority(job, value)
    click.echo(changed.model_dump_json() if as_json else f"Job {changed.id} has priority {changed.priority}.")


def _print_submitted(client: Connection, job: Job, as_json: bool) -> None:
    print_warnings(job.warnings)
    _say_why_it_waits(client, job)
    click.echo(job.model_dump_json() if as_json else job.id)


def _print_status(job: Job, as_json: bool) -> None:
    count = f"{job.progress.done:,} of {job.progress.total:,} {job.progress.unit}"
    click.echo(job.model_dump_json() if as_json else f"Job {job.id} is {job.status}, with {count}.")


def _say_why_it_waits(client: Connection, job: Job) -> None:
    if job.waiting:
        has_no_worker = client.is_embedded and not client.has_workers()
        console.print(f"`pplm watch {job.id}` or `pplm serve` will run it." if has_no_worker else job.waiting)
