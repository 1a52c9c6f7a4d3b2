"""The `pplm` command. Each subcommand imports what it needs when it runs, so that `--help` answers at once."""

import logging
import signal
from contextlib import closing
from pathlib import Path
from typing import Any

import click

import pplm
from pplm.cli.attributes import attribute
from pplm.cli.jobs import commands as job_commands
from pplm.cli.options import FILE, connect, start
from pplm.errors import PplmError

BAD_INPUT = 2
INTERRUPTED = 130


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        try:
            return super().invoke(ctx)
        except PplmError as error:
            click.echo(f"Error: {error}", err=True)
            ctx.exit(BAD_INPUT if error.status in (400, 413, 422) else 1)
        except BrokenPipeError:
            raise
        except OSError as error:
            raise click.ClickException(str(error)) from error
        except KeyboardInterrupt:
            ctx.exit(INTERRUPTED)


_host = click.option("--host", default="127.0.0.1", show_default=True, help="Any other needs PPLM_API_TOKEN.")
_port = click.option("--port", default=8000, show_default=True, type=click.IntRange(0, 65535))


@click.group(
    cls=_Commands, commands=job_commands.commands.commands, context_settings={"help_option_names": ["-h", "--help"]}
)
@click.version_option(pplm.__version__)
def main() -> None:
    """Datasets of controlled text, by batched PPLM."""


main.add_command(attribute)


@main.command()
@click.argument("prompt")
@click.option("-a", "--attribute", "attributes", multiple=True, metavar="NAME[@VERSION][:LABEL]", help="Repeatable.")
@click.option("-w", "--words", multiple=True, metavar="WORD,WORD", help="A bag of your own words.")
@click.option("-d", "--description", "descriptions", multiple=True, metavar="TEXT", help='Such as "a formal letter".')
@click.option("--against", multiple=True, metavar="TEXT", help="What to tell the description apart from.")
@click.option("-n", "--samples", default=1, show_default=True)
@click.option("-m", "--model", default="gpt2", show_default=True, help="A name on the Hub, or a folder.")
@click.option("--max-new-tokens", type=int, help="[default: 40, or what the constraints need]")
@click.option("--method", type=click.Choice(["adaptive", "original"]), help="[default: adaptive]")
@click.option("--strength", type=float, help="From 0, unsteered, to 2.  [default: 1]")
@click.option("--seed", type=int, help="[default: random]")
@click.option("--include", multiple=True, metavar="WORD,WORD", help="Words or phrases that each text must hold.")
@click.option("--exclude", multiple=True, metavar="WORD,WORD", help="Words or phrases that no text may hold.")
@click.option("--min-words", type=int)
@click.option("--max-words", type=int)
@click.option("--regex", metavar="PATTERN", help="Each completion matches it whole.")
@click.option("--json-schema", metavar="FILE|JSON", help="Each completion is JSON that it accepts.")
def generate(**options: Any) -> None:
    """Print a steered continuation of PROMPT, with no server."""
    from pplm.cli.generate import print_samples

    print_samples(start(logging.WARNING), **options)


@main.command("import")
@click.argument("file", type=FILE)
@click.option("--name", help="[default: the file's]")
@click.option("--model", help="The model that a head reads.")
@click.option("--labels", metavar="LABEL,LABEL", help="A head's labels, in the order of its rows.")
@click.option("--meta", type=FILE, help="The JSON file with a head's model and labels.  [default: the one beside it]")
@click.option("--column", help="Of a table, the one with the words.")
@job_commands.file_options
def import_(**options: Any) -> None:
    """Store a word list, an exported attribute, or a .pt head of the published PPLM script."""
    from pplm.cli.import_attribute import import_attribute

    import_attribute(connect(), **options)


@main.command()
@_host
@_port
@click.option("--devices", metavar="cuda:0,cuda:1", help="One worker for each.  [default: every GPU, else the CPU]")
def serve(host: str, port: int, devices: str | None) -> None:
    """Migrate, then run the API and its workers."""
    from pplm.cli.serve import serve_all

    serve_all(start(), host, port, devices)


@main.command()
@_host
@_port
def api(host: str, port: int) -> None:
    """Run the API alone."""
    from pplm.cli.serve import serve_api

    serve_api(start(), host, port)


@main.command()
@click.option("--heartbeat-file", type=click.Path(path_type=Path), help="Touched every second while it is healthy.")
@click.option("--supervised", type=int, hidden=True, help="Log at this level, and stop when standard input closes.")
def worker(heartbeat_file: Path | None, supervised: int | None) -> None:
    """Run one worker."""
    from pplm.cli.supervisor import stop_with_parent
    from pplm_workers.runtime.machine import WorkerSlot

    if supervised:
        stop_with_parent()
    settings = start(supervised or logging.INFO)
    slot = WorkerSlot(settings)

    from pplm_workers.runtime.process import run_worker

    raise SystemExit(run_worker(settings, slot, heartbeat_file))


@main.command()
@click.option("-m", "--model", "models", multiple=True, help="May be repeated.  [default: the first allowed one]")
def doctor(models: tuple[str, ...]) -> None:
    """Check this installation with a tiny steered job, and say what to fix."""
    from pplm.cli.doctor import examine

    raise SystemExit(0 if examine(start(logging.ERROR), models) else 1)


@main.command()
def migrate() -> None:
    """Bring the database to this version's schema."""
    from pplm.store import schema
    from pplm.store.database import Database

    with closing(Database(start())) as database:
        schema.migrate(database)
    click.echo("The database is up to date.")


@main.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
def backup(file: Path) -> None:
    """Copy the whole database into FILE, with its models and files. Jobs may keep running."""
    from pplm.store.backups import back_up

    click.echo(f"Backed up {back_up(start(logging.WARNING), file)} to {file}.")


@main.command()
@click.argument("file", type=FILE)
def restore(file: Path) -> None:
    """Fill an empty database from a backup, which may be of SQLite or of PostgreSQL."""
    from pplm.store import backups

    click.echo(f"Restored {backups.restore(start(logging.WARNING), file)} from {file}.")
