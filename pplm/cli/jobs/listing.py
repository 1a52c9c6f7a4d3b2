"""`pplm list` and `pplm upload`."""

import json
from collections.abc import Iterable
from datetime import datetime
from itertools import islice
from pathlib import Path
from typing import Any

import click

from pplm.cli.connection import Connection
from pplm.cli.printing import console, printable, table
from pplm.errors import invalid, quoted
from pplm.spec.job import Status

_COLUMNS = {
    "jobs": ("id", "created_at", "kind", "status", "progress", "name"),
    "datasets": ("id", "created_at", "rows", "version", "name"),
    "files": ("id", "created_at", "rows", "filename"),
    "models": ("name", "kind", "tasks", "labels"),
    "attributes": ("name", "kind", "version", "labels"),
}


def print_list(client: Connection, what: str, status: Status | None, limit: int, as_json: bool) -> None:
    if status and what != "jobs":
        raise invalid("--status", f"is for jobs, not {what}. Remove it.")
    found: Iterable[Any] = client.jobs(status) if what == "jobs" else getattr(client, what)()
    items = [item if isinstance(item, dict) else item.model_dump(mode="json") for item in islice(found, limit + 1)]
    if as_json:
        click.echo(json.dumps(items[:limit]))
    elif items:
        rows = ([_cell(column, item[column]) for column in _COLUMNS[what]] for item in items[:limit])
        click.echo(table([_COLUMNS[what], *rows], left=len(_COLUMNS[what]), indent=""))
    if not items or len(items) > limit:
        console.print(f"There are more {what}. Raise --limit." if items else f"There are no {what}.")


def _cell(column: str, value: Any) -> Any:
    if column == "created_at":
        return f"{datetime.fromisoformat(value).astimezone():%Y-%m-%d %H:%M}"
    if column == "progress":
        return f"{value['done']:,}/{value['total']:,}"
    return ", ".join(value) if isinstance(value, list) else "" if value is None else value


def print_upload(client: Connection, path: Path, as_json: bool, **options: Any) -> None:
    file = client.upload(path, **options)
    for warning in file.warnings:
        console.print(f"Warning: {warning}")
    if as_json:
        click.echo(file.model_dump_json())
        return
    rows = (["" if cell is None else str(cell)[:60] for cell in row.values()] for row in file.preview)
    how = "".join(f", {name} {quoted(value)}" for name in ("encoding", "delimiter") if (value := getattr(file, name)))
    how += f", sheet {quoted(file.sheet)}" if file.sheet else ""
    how += f", leaving out {file.left_out:,} rejected or skipped" if file.left_out else ""
    click.echo(f"File {file.id}: {file.rows:,} rows from {printable(file.filename)}{how}\n")
    click.echo(table([file.columns, *rows], left=len(file.columns)))
