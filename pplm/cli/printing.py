"""Results as text for a terminal. They go to standard output, and progress to standard error."""

import json
import sys
from collections.abc import Iterable, Sequence
from io import StringIO
from typing import Any

import click
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from pplm.jobs.registry import kind_of
from pplm.spec.job import Job
from pplm.spec.sample import Sample

console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def printable(text: str) -> str:
    """A user's text, escaped if it could reach the terminal as a control sequence."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else json.dumps(c)[1:-1] for c in json.dumps(text, ensure_ascii=False))


def table(rows: Iterable[Sequence[Any]], left: int = 1, indent: str = "  ") -> str:
    """Rows as aligned text, with the first `left` columns to the left and the others to the right."""
    cells = [[Text(f"{cell:,}" if isinstance(cell, int) else printable(str(cell))) for cell in row] for row in rows]
    columns = (Column(justify="left" if at < left else "right") for at in range(len(cells[0])))
    grid = Table.grid(*columns, padding=(0, 2))
    for row in cells:
        grid.add_row(*row)
    # So wide that no cell is cut or wrapped, since ids are copied from it and scripts read it.
    Console(file=(text := StringIO()), width=sys.maxsize, color_system=None).print(grid)
    return "\n".join(indent + line.rstrip() for line in text.getvalue().splitlines())


def print_warnings(warnings: Iterable[str]) -> None:
    for warning in warnings:
        console.print(f"Warning: {warning}")


def print_result(job: Job, as_json: bool) -> None:
    """Print what a job that has succeeded made."""
    if as_json:
        click.echo(job.model_dump_json())
    elif parts := [part if isinstance(part, str) else table(part) for part in kind_of(job.kind).summary(job)]:
        click.echo("\n\n".join(parts))


def print_sample(job: Job, sample: Sample, *notes: str) -> None:
    joint = "" if job.resolved.get("task", "continue") == "continue" else " → "
    text = sample.completion if kind_of(job.kind).output == "dataset" else sample.prompt + joint + sample.completion
    click.echo(f"  {printable(' '.join(text.split()))}")
    click.secho(f"    {printable(': '.join([*notes, _scores(sample)]))}", dim=True)


def _scores(sample: Sample) -> str:
    scores = {**sample.scores.attributes, "perplexity": sample.scores.perplexity}
    shown = [f"{name} {score:.2f}" for name, score in scores.items() if score is not None]
    return ", ".join([*shown, *["not accepted"] * (not sample.accepted)])
