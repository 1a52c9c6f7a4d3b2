"""`pplm evaluate`."""

import json
from typing import Any

import click

from pplm.cli.connection import Connection
from pplm.cli.printing import console, print_result, printable, table
from pplm.datasets.summary import summarise
from pplm.errors import invalid
from pplm.jobs.registry import kind_of

_OWN_SCORES = "These are the job's own scores, from the models that steered it, not an independent judge's."


def print_evaluation(client: Connection, job_id: str, as_json: bool) -> None:
    job = client.get(job_id)
    output = kind_of(job.kind).output
    if output == "embeddings":
        raise invalid("JOB", "an embed job has no scores. `pplm export` writes its embeddings.")
    if output != "samples":
        if job.result is None:
            raise invalid("JOB", f"this {job.kind} job's status is {job.status}, so it has no metrics yet.")
        if as_json:
            click.echo(json.dumps(job.result, indent=2))
        else:
            print_result(job, as_json=False)
            for warning in job.warnings:
                console.print(f"Warning: {warning}")
        return

    conditions = summarise(client.samples(job_id, follow=False))
    if as_json:
        click.echo(json.dumps({"job": job.id, "status": job.status, "note": _OWN_SCORES, "conditions": conditions}))
        return
    count = sum(condition["count"] for condition in conditions.values())
    click.echo(f"Job {job.id}, {job.status}: {count:,} of {job.progress.total:,} samples")
    for name, condition in conditions.items():
        click.echo(f"\n{printable(name)}: {condition['count']:,} samples, {condition['accepted']:.1%} accepted")
        rows = [[score, *_figures(measured)] for score, measured in condition["scores"].items()]
        click.echo(table([["", "mean", "95% interval"], *rows]))
    click.echo(f"\n{_OWN_SCORES}")


def _figures(measured: dict[str, Any]) -> list[str]:
    mean, interval = measured["mean"], measured["interval"]
    return ["-" if mean is None else f"{mean:.3f}", "{:.3f} to {:.3f}".format(*interval) if interval else "-"]
