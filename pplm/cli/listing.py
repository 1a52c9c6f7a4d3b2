"""`pplm list` and `pplm upload`."""

import json
from collections.abc import Iterable, Iterator
from datetime import datetime
from itertools import islice
from pathlib import Path
from typing import Any, get_args

import click

from pplm.cli.options import FILE, connect, file_options, given, json_flag
from pplm.cli.printing import console, print_warnings, printable, table
from pplm.errors import invalid, quoted
from pplm.spec.job import Status

_COLUMNS = {
    "jobs": ("id", "created_at", "kind", "status", "progress", "name"),
    "datasets": ("id", "created_at", "rows", "version", "name"),
    "files": ("id", "created_at", "rows", "filename"),
    "models": ("name", "kind", "tasks", "labels"),
    "attributes": ("name", "kind", "version", "labels"),
}


@click.command("list")
@click.argument("what", type=click.Choice(_COLUMNS), default="jobs", required=False)
@click.option("--status", type=click.Choice(get_args(Status)))
@click.option("--name", help="The whole name of a job or dataset.")
@click.option("--search", "q", metavar="WORDS", help="Words that must all be in its name.")
@click.option("--kind", help="Such as generate or synthesize.")
@click.option("--metadata", multiple=True, metavar="KEY=VALUE")
@click.option("--limit", type=click.IntRange(1, 10**9), default=50, show_default=True)
@json_flag
def list_(what: str, status: Status | None, limit: int, as_json: bool, **flags: Any) -> None:
    """List jobs, datasets or files, newest first, or the models or attributes that jobs may name."""
    if status and what != "jobs":
        raise invalid("--status", f"is for jobs, not {what}. Remove it.")
    filters = given({**flags, "status": status, "metadata": dict(_pairs(flags["metadata"])) or None})
    if filters and what not in ("jobs", "datasets"):
        raise invalid("WHAT", f"is {what}, and only jobs and datasets can be searched. Remove the filters.")
    found: Iterable[Any] = getattr(connect(), what)(**filters)
    items = [item if isinstance(item, dict) else item.model_dump(mode="json") for item in islice(found, limit + 1)]
    if as_json:
        click.echo(json.dumps(items[:limit]))
    elif items:
        rows = ([_cell(column, item[column]) for column in _COLUMNS[what]] for item in items[:limit])
        click.echo(table([_COLUMNS[what], *rows], left=len(_COLUMNS[what]), indent=""))
    if not items or len(items) > limit:
        console.print(
            f"There are more {what}. Raise --limit." if items else f"There are no {'such ' * bool(filters)}{what}."
        )


def _pairs(metadata: Iterable[str]) -> Iterator[tuple[str, str]]:
    for key, has_value, value in (each.partition("=") for each in metadata):
        if not has_value:
            raise invalid("--metadata", f'{quoted(key)} has no "=". Write KEY=VALUE.')
        yield key, value


def _cell(column: str, value: Any) -> Any:
    if column == "created_at":
        return f"{datetime.fromisoformat(value).astimezone():%Y-%m-%d %H:%M}"
    if column == "progress":
        return f"{value['done']:,}/{value['total']:,}"
    return ", ".join(value) if isinstance(value, list) else "" if value is None else value


@click.command()
@click.argument("file", type=FILE)
@click.option("--text-column")
@click.option("--label-column")
@file_options
@json_flag
def upload(file: Path, as_json: bool, **options: Any) -> None:
    """Store a file of prompts, examples or words, and show how it is read. The options stay with the file."""
    stored = connect().upload(file, **options)
    print_warnings(stored.warnings)
    if as_json:
        click.echo(stored.model_dump_json())
        return
    rows = (["" if cell is None else str(cell)[:60] for cell in row.values()] for row in stored.preview)
    how = "".join(f", {name} {quoted(value)}" for name in ("encoding", "delimiter") if (value := getattr(stored, name)))
    how += f", sheet {quoted(stored.sheet)}" if stored.sheet else ""
    how += f", leaving out {stored.left_out:,} rejected or skipped" if stored.left_out else ""
    click.echo(f"File {stored.id}: {stored.rows:,} rows from {printable(stored.filename)}{how}\n")
    click.echo(table([stored.columns, *rows], left=len(stored.columns)))
