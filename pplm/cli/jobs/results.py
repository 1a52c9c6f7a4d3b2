"""`pplm samples`, `evaluate`, `export` and `delete`: the commands on what a job has made."""

import json
from itertools import islice
from pathlib import Path
from typing import Any

import click

from pplm.cli.options import OUTPUT, OUTPUT_HELP, connect, given, json_flag, together
from pplm.cli.printing import console, print_result, print_sample, print_warnings, printable, table
from pplm.datasets.summary import summarise
from pplm.errors import invalid
from pplm.jobs.registry import kind_of
from pplm.spec.job import Job

_OWN_SCORES = "These are the job's own scores, from the models that steered it, not an independent judge's."
_ROW_FLAGS, _SHARED_FLAGS = ("split", "label", "status", "reviewed"), ("q", "sort", "bom", "format")
_sample_filters = together(
    click.option("--search", "q", metavar="WORDS", help="Words that must all be in the text."),
    click.option("--index", type=int, help="Only this sample."),
    click.option("--prompt-id"),
    click.option("--condition"),
    click.option("--accepted/--not-accepted", default=None),
    click.option("--attribute", metavar="KEY", help="Score by this one.  [default: those of each sample's condition]"),
    click.option("--min-score", type=float),
    click.option("--max-score", type=float),
    click.option("--max-perplexity", type=float),
    click.option("--sort", metavar="KEY", help="Such as score or perplexity. -score puts the highest first."),
)


@click.command()
@click.argument("job")
@_sample_filters
@click.option("--limit", type=click.IntRange(1, 10**9), default=20, show_default=True)
@json_flag
def samples(job: str, limit: int, as_json: bool, **filters: Any) -> None:
    """Print a job's samples, or those that match."""
    client = connect()
    stored = client.get(job)
    found = list(islice(client.samples(job, follow=False, **filters), limit + 1))
    if as_json:
        click.echo(json.dumps([each.model_dump() for each in found[:limit]]))
    for sample in () if as_json else found[:limit]:
        print_sample(stored, sample, sample.condition)
    if not found or found[limit:]:
        console.print("More samples match. Raise --limit, or export them." if found else "No sample matches.")


@click.command()
@click.argument("job")
@json_flag
def evaluate(job: str, as_json: bool) -> None:
    """Print each condition's mean scores. JOB is the job's id."""
    client = connect()
    stored = client.get(job)
    output = kind_of(stored.kind).output
    if output == "samples":
        _print_scores(stored, summarise(client.samples(job, follow=False)), as_json)
    elif output == "embeddings":
        raise invalid("JOB", "an embed job has no scores. `pplm export` writes its embeddings.")
    elif stored.result is None:
        raise invalid("JOB", f"this {stored.kind} job's status is {stored.status}, so it has no metrics yet.")
    elif as_json:
        click.echo(json.dumps(stored.result, indent=2))
    else:
        print_result(stored, as_json=False)
        print_warnings(stored.warnings)


def _print_scores(job: Job, conditions: dict[str, Any], as_json: bool) -> None:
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


@click.command()
@click.argument("id")
@click.option("-o", "--output", type=OUTPUT, required=True, help=OUTPUT_HELP)
@click.option("--partial", is_flag=True, help="Write what there is of a job that has not succeeded.")
@click.option(
    "--format",
    type=click.Choice(["classifier", "sft", "preference"]),
    help="A dataset's classifier as a .zip, or a .jsonl for TRL's trainers.",
)
@click.option("--chosen", metavar="CONDITION", help="For preference pairs.")
@click.option("--rejected", metavar="CONDITION", help="For preference pairs.")
@click.option("--bom", is_flag=True, default=None, help="Mark a .csv as UTF-8, which Excel needs.")
@_sample_filters
@click.option("--split", help="Of a dataset.  [default: all of them]")
@click.option("--label", help="Of a dataset.")
@click.option("--status", type=click.Choice(["undecided", "kept", "rejected", "changed"]), help="In its review.")
@click.option("--reviewed/--not-reviewed", default=None, help="Whether to apply its review.  [default: reviewed]")
@json_flag
def export(id: str, output: Path, partial: bool, as_json: bool, **flags: Any) -> None:
    """Write a job's samples or a dataset's rows, or those that match. ID is a job's or a dataset's."""
    client, flags = connect(), given(flags)
    job = client.job_or_dataset(id)
    if isinstance(job, Job) and not _stands_for_its_dataset(job):
        if other := next((name for name in flags if name in _ROW_FLAGS), None):
            raise invalid(f"--{other}", "is for a dataset, and this is a job. `pplm build` makes a dataset of it.")
        client.export(job, output, partial=partial, **flags)
    elif other := next((name for name in flags if name not in _ROW_FLAGS + _SHARED_FLAGS), None):
        raise invalid(f"--{other.replace('_', '-')}", "is for a job's samples, and this is a dataset. Remove it.")
    else:
        client.export_dataset(job, output, **flags)
    click.echo(json.dumps({"id": id, "output": str(output)}) if as_json else f"Wrote {output}")


def _stands_for_its_dataset(job: Job) -> bool:
    """Until a job that writes its own dataset has succeeded, its samples are all that there is of it."""
    kind = kind_of(job.kind)
    return kind.output == "dataset" and (not kind.stores_samples or "dataset" in (job.result or {}))


@click.command()
@click.argument("id")
@click.option("--force", is_flag=True, help="Even a dataset with decisions that its later versions lack.")
@json_flag
def delete(id: str, force: bool, as_json: bool) -> None:
    """Delete a job that has ended, with its samples, or a dataset with its review."""
    client = connect()
    what = "job" if isinstance(client.job_or_dataset(id), Job) else "dataset"
    if what == "job":
        client.delete(id)
    else:
        client.delete_dataset(id, force=force)
    click.echo(json.dumps({"id": id, "deleted": what}) if as_json else f"Deleted {what} {id}")
