"""`pplm migrate`, `backup` and `restore`."""

import logging
from contextlib import closing
from pathlib import Path

import click

from pplm.cli.options import FILE, start
from pplm.store import backups, schema
from pplm.store.database import Database
from pplm.store.queue.workers import of_other_releases


@click.command()
def migrate() -> None:
    """Bring the database to this version's schema."""
    with closing(Database(start())) as database:
        others = of_other_releases(database)
        schema.migrate(database)
    click.echo("The database is up to date.")
    if others:
        click.echo(others, err=True)


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
def backup(file: Path) -> None:
    """Copy the whole database into FILE, with its models and files. Jobs may keep running."""
    click.echo(f"Backed up {backups.back_up(start(logging.WARNING), file)} to {file}.")


@click.command()
@click.argument("file", type=FILE)
def restore(file: Path) -> None:
    """Fill an empty database from a backup, which may be of SQLite or of PostgreSQL."""
    click.echo(f"Restored {backups.restore(start(logging.WARNING), file)} from {file}.")
