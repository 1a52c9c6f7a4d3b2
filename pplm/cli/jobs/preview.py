"""`pplm preview`."""

import json
import math
from datetime import timedelta
from itertools import groupby
from pathlib import Path

import click

from pplm.cli.jobs.files import read_job
from pplm.cli.jobs.progress import announce, follow
from pplm.cli.options import FILE, connect, json_flag
from pplm.cli.printing import print_sample, printable
from pplm.errors import PplmError
from pplm.jobs.registry import kind_of


@click.command()
@click.argument("job_file", type=FILE)
@click.option("-n", "--samples", type=click.IntRange(1, 1000), default=20, show_default=True, help="Of all conditions.")
@json_flag
def preview(job_file: Path, samples: int, as_json: bool) -> None:
    """Show a few of a job's samples, and the projected time of them all."""
    client = connect()
    asked = client.with_uploads(read_job(job_file), job_file.parent)
    announce(job := client.preview(asked, max(samples, kind_of(asked.get("kind")).fewest_to_time)))
    job = follow(client, job, is_own=True)
    order = list((job.result or {})["conditions"])
    made = sorted(client.samples(job), key=lambda each: (order.index(each.condition), each.sample_index, each.index))
    share = math.ceil(samples / len(order))
    shown = {name: list(own)[:share] for name, own in groupby(made, lambda each: each.condition)}
    total, seconds = job.resolved["preview_of"], job.resolved.get("projected_seconds")
    if as_json:
        rows = [sample.model_dump() for own in shown.values() for sample in own]
        click.echo(json.dumps({"job": job.id, "samples": rows, "total": total, "projected_seconds": seconds}))
        return
    for name, own in shown.items():
        click.secho(f"\n{printable(name)}", bold=True)
        for sample in own:
            print_sample(job, sample)
    if seconds is None:
        raise PplmError("The preview made no sample. Run the job itself with a few rows, and its report says why.")
    whole = f"{total:,} {job.progress.unit}"
    workers = f"{count} workers" if (count := job.resolved["projected_workers"]) > 1 else "one worker"
    click.echo(f"\nProjected time for the whole job, {whole}: {timedelta(seconds=round(seconds))} on {workers}.")
