"""The `pplm` command. Each subcommand imports what it needs when it runs, so that `--help` answers at once."""

import logging
import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import pplm
from pplm.errors import PplmError

if TYPE_CHECKING:
    from pplm.settings import Settings

BAD_INPUT = 2
INTERRUPTED = 130
_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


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


def _start(log_level: int = logging.INFO) -> "Settings":
    """The commands that log at INFO are the servers, whose logs a program reads unless they go to a terminal."""
    from pplm.logs import set_up_logging
    from pplm.settings import Settings

    settings = Settings.from_environment()
    is_collected = log_level == logging.INFO and not sys.stderr.isatty()
    set_up_logging(log_level, settings.log_format == "json" or (settings.log_format == "auto" and is_collected))
    return settings


_host = click.option("--host", default="127.0.0.1", show_default=True, help="Any other needs PPLM_API_TOKEN.")
_port = click.option("--port", default=8000, show_default=True, type=click.IntRange(0, 65535))


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(pplm.__version__)
def main() -> None:
    """Datasets of controlled text, by batched PPLM."""


@main.command()
@click.argument("job_file", type=_FILE)
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    help=".jsonl, .csv or .parquet. A training job needs none, or takes a .json for its metrics.",
)
def run(job_file: Path, output: Path | None) -> None:
    """Run a job: write its samples to a file, or train a classifier.

    The job goes to PPLM_URL if that is set, and otherwise runs here. After an interruption, the same command
    carries on.
    """
    from pplm.cli.run import run_job

    run_job(_start(logging.WARNING), job_file, output)


@main.command()
@click.argument("prompt")
@click.option("-a", "--attribute", "attributes", multiple=True, metavar="NAME[:LABEL]", help="May be repeated.")
@click.option("-w", "--words", multiple=True, metavar="WORD,WORD", help="A bag of your own words.")
@click.option("-n", "--samples", default=1, show_default=True)
@click.option("-m", "--model", default="gpt2", show_default=True, help="A name on the Hub, or a folder.")
@click.option("--max-new-tokens", type=int, help="[default: 40]")
@click.option("--method", type=click.Choice(["adaptive", "original"]), help="[default: adaptive]")
@click.option("--strength", type=float, help="From 0, unsteered, to 2.  [default: 1]")
@click.option("--seed", type=int, help="[default: random]")
def generate(**options: Any) -> None:
    """Print a steered continuation of PROMPT, with no server."""
    from pplm.cli.generate import print_samples

    print_samples(_start(logging.WARNING), **options)


@main.command()
@click.argument("job")
@click.option("--json", "as_json", is_flag=True, help="Print the figures as JSON.")
def evaluate(job: str, as_json: bool) -> None:
    """Print each condition's mean scores. JOB is the job's id."""
    from pplm.cli.evaluate import print_evaluation

    print_evaluation(_start(logging.WARNING), job, as_json)


@main.command("import")
@click.argument("file", type=_FILE)
@click.option("--name", help="[default: the file's]")
@click.option("--model", help="The model that a head reads.")
@click.option("--labels", metavar="LABEL,LABEL", help="A head's labels, in the order of its rows.")
@click.option("--meta", type=_FILE, help="The JSON file with a head's model and labels.  [default: the one beside it]")
def import_(**options: Any) -> None:
    """Store a word list, or a .pt head of the published PPLM script, as an attribute."""
    from pplm.cli.import_attribute import import_attribute

    import_attribute(_start(logging.WARNING), **options)


@main.command()
@_host
@_port
@click.option("--devices", metavar="cuda:0,cuda:1", help="One worker for each.  [default: every GPU, else the CPU]")
def serve(host: str, port: int, devices: str | None) -> None:
    """Migrate, then run the API and its workers."""
    from pplm.cli.serve import serve_all

    serve_all(_start(), host, port, devices)


@main.command()
@_host
@_port
def api(host: str, port: int) -> None:
    """Run the API alone."""
    from pplm.cli.serve import serve_api

    serve_api(_start(), host, port)


@main.command()
@click.option("--heartbeat-file", type=click.Path(path_type=Path), help="Touched every second while it is healthy.")
@click.option("--supervised", type=int, hidden=True, help="Log at this level, and stop when standard input closes.")
def worker(heartbeat_file: Path | None, supervised: int | None) -> None:
    """Run one worker."""
    from pplm.cli.supervisor import stop_with_parent
    from pplm_workers.machine import Seat

    if supervised:
        stop_with_parent()
    settings = _start(supervised or logging.INFO)
    seat = Seat(settings)

    from pplm_workers.process import run_worker

    raise SystemExit(run_worker(settings, seat, heartbeat_file, waits_for_database=bool(supervised)))


@main.command()
def migrate() -> None:
    """Bring the database to this version's schema."""
    from pplm.store import schema
    from pplm.store.database import Database

    schema.migrate(Database(_start()))
    click.echo("The database is up to date.")
