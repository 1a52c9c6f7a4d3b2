"""`pplm preview`."""

import json
import math
from datetime import timedelta
from itertools import groupby
from pathlib import Path

import click

from pplm.cli.connection import Connection
from pplm.cli.jobs.files import read_job, uploaded
from pplm.cli.jobs.progress import run_to_end
from pplm.cli.jobs.run import announce
from pplm.cli.printing import printable
from pplm.errors import PplmError
from pplm.jobs.registry import kind_of
from pplm.spec.job import Job
from pplm.spec.sample import Sample


def print_preview(client: Connection, job_file: Path, count: int, as_json: bool) -> None:
    asked = uploaded(client, read_job(job_file), job_file.parent)
    announce(job := client.preview(asked, max(count, kind_of(asked.get("kind")).fewest_to_time)))
    job = run_to_end(client, job)
    order = list((job.result or {})["conditions"])
    made = sorted(client.samples(job), key=lambda each: (order.index(each.condition), each.sample_index, each.index))
    shown = {
        name: list(own)[: math.ceil(count / len(order))] for name, own in groupby(made, lambda each: each.condition)
    }
    total, seconds = job.resolved["preview_of"], job.resolved.get("projected_seconds")
    if as_json:
        samples = [sample.model_dump() for own in shown.values() for sample in own]
        click.echo(json.dumps({"job": job.id, "samples": samples, "total": total, "projected_seconds": seconds}))
        return
    for name, own in shown.items():
        click.secho(f"\n{printable(name)}", bold=True)
        for sample in own:
            print_sample(job, sample)
    if seconds is None:
        raise PplmError("The preview made no sample. Run the job itself with a few rows, and its report says why.")
    whole = f"{total:,} {job.progress.unit}"
    click.echo(f"\nProjected time for the whole job, {whole}: {timedelta(seconds=round(seconds))} on one worker.")


def print_sample(job: Job, sample: Sample, *notes: str) -> None:
    joint = "" if job.resolved.get("task", "continue") == "continue" else " → "
    text = sample.completion if kind_of(job.kind).output == "dataset" else sample.prompt + joint + sample.completion
    click.echo(f"  {printable(' '.join(text.split()))}")
    click.secho(f"    {printable(': '.join([*notes, _scores(sample)]))}", dim=True)


def _scores(sample: Sample) -> str:
    scores = {**sample.scores.attributes, "perplexity": sample.scores.perplexity}
    shown = [f"{name} {score:.2f}" for name, score in scores.items() if score is not None]
    return ", ".join([*shown, *["not accepted"] * (not sample.accepted)])
