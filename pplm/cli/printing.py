"""Results as text for a terminal. They go to standard output, and progress to standard error."""

import json
from collections.abc import Iterable, Sequence
from typing import Any

import click
from rich.console import Console

from pplm.errors import quoted
from pplm.spec.job import MAKE_SAMPLES, Job

console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def printable(text: str) -> str:
    """A user's text must not reach the terminal as a control sequence."""
    return (
        text
        if text.isprintable()
        else "".join(
            mark if mark.isprintable() else json.dumps(mark)[1:-1] for mark in json.dumps(text, ensure_ascii=False)
        )
    )


def table(rows: Iterable[Sequence[Any]], left: int = 1, indent: str = "  ") -> str:
    """The first `left` columns are aligned to the left."""
    cells = [[f"{cell:,}" if isinstance(cell, int) else printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = (
        [cell.ljust(widths[at]) if at < left else cell.rjust(widths[at]) for at, cell in enumerate(row)]
        for row in cells
    )
    return "\n".join(indent + "  ".join(line).rstrip() for line in lines)


def print_result(job: Job, as_json: bool) -> None:
    """Of a job that has succeeded."""
    if as_json:
        click.echo(job.model_dump_json())
    elif job.kind not in MAKE_SAMPLES:
        click.echo({"train_classifier": _classifier, "build_dataset": _dataset}.get(job.kind, _generator)(job))


def _generator(job: Job) -> str:
    result = job.result or {}
    figures = f"perplexity {result['perplexity']:,.2f}"
    if job.kind == "train_vae":
        figures += (
            f", reconstruction {result['reconstruction']:.1f} and KL {result['kl']:.1f} nats a text, "
            f"{result['active_units']} of {result['latent_size']} units active"
        )
    return (
        f"Stored the model {quoted(result['model'])}, version {result['version']}.\n"
        f"On {result['held_out_examples']:,} held-out examples: {figures}."
    )


def _classifier(job: Job) -> str:
    result = job.result or {}
    rows = [[label, *row] for label, row in zip(result["labels"], result["confusion_matrix"], strict=True)]
    return (
        f"Stored {quoted(result['attribute'])}, version {result['version']}, for {job.resolved['model']}.\n"
        f"On {result['examples']['held_out']:,} held-out examples: accuracy {result['accuracy']:.3f}, "
        f"macro F1 {result['f1']:.3f}.\n\n{table([['true / predicted', *result['labels']], *rows])}"
    )


def _dataset(job: Job) -> str:
    result = job.result or {}
    report = result["report"]
    rows = [
        [label, about["samples"], about["rows"], *about["splits"].values()] for label, about in report["labels"].items()
    ]
    removed = ", ".join(f"{step} {count:,}" for step, count in report["removed"].items() if count)
    topped_up = f", {report['top_up']['samples']:,} of them from top-ups" if report["top_up"]["samples"] else ""
    return (
        f"Dataset {result['dataset']}: {report['rows']:,} rows from {report['samples']:,} samples{topped_up}.\n"
        f"Removed: {removed or 'none'}.\n\n{table([['label', 'samples', 'rows', *report['splits']], *rows])}"
    )
