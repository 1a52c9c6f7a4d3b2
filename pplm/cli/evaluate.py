"""`pplm evaluate`."""

import json
from typing import Any

import click

from pplm.cli.connection import connect
from pplm.datasets.summary import summarise
from pplm.errors import invalid, quoted
from pplm.settings import Settings
from pplm.spec.job import Job

_OWN_SCORES = "These are the job's own scores, from the models that steered it, not an independent judge's."


def print_evaluation(settings: Settings, job_id: str, as_json: bool) -> None:
    if not (job_id.isascii() and job_id.isalnum()):
        raise invalid("JOB", f"{quoted(job_id)} is no job's id. Give the one that `pplm run` or the API gave.")
    client = connect(settings)
    job = client.get(job_id)
    if job.kind != "generate":
        if job.result is None:
            raise invalid("JOB", f"this {job.kind} job's status is {job.status}, so it has no metrics yet.")
        click.echo(json.dumps(job.result, indent=2) if as_json else describe_training(job))
        return

    conditions = summarise(client.samples(job_id))
    if as_json:
        click.echo(json.dumps({"job": job.id, "status": job.status, "note": _OWN_SCORES, "conditions": conditions}))
        return
    count = sum(condition["count"] for condition in conditions.values())
    click.echo(f"Job {job.id}, {job.status}: {count:,} of {job.progress.total:,} samples")
    for name, condition in conditions.items():
        click.echo(f"\n{_printable(name)}: {condition['count']:,} samples, {condition['accepted']:.1%} accepted")
        rows = [[_printable(score), *_figures(measured)] for score, measured in condition["scores"].items()]
        click.echo(_table([["", "mean", "95% interval"], *rows]))
    click.echo(f"\n{_OWN_SCORES}")


def describe_training(job: Job) -> str:
    result = job.result or {}
    labels = list(map(_printable, result["labels"]))
    rows = [[label, *map(str, row)] for label, row in zip(labels, result["confusion_matrix"], strict=True)]
    return (
        f"Stored {quoted(result['attribute'])}, version {result['version']}, for {job.resolved['model']}.\n"
        f"On {result['examples']['held_out']:,} held-out examples: accuracy {result['accuracy']:.3f}, "
        f"macro F1 {result['f1']:.3f}.\n\n{_table([['true / predicted', *labels], *rows])}"
    )


def _figures(measured: dict[str, Any]) -> list[str]:
    mean, interval = measured["mean"], measured["interval"]
    return ["-" if mean is None else f"{mean:.3f}", "{:.3f} to {:.3f}".format(*interval) if interval else "-"]


def _table(rows: list[list[str]]) -> str:
    first, *others = (max(map(len, column)) for column in zip(*rows, strict=True))
    return "\n".join("  ".join(["", row[0].ljust(first), *map(str.rjust, row[1:], others)]) for row in rows)


def _printable(name: str) -> str:
    """A name must not reach the terminal as a control sequence."""
    return name if name.isprintable() else json.dumps(name)
