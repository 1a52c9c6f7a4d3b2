"""The `pplm` command. A subcommand's module is imported only when it is named, so that `--help` answers at once."""

import signal
from collections.abc import Iterator, Mapping
from pkgutil import resolve_name
from typing import Any

import click

from pplm.errors import PplmError
from pplm.version import __version__

BAD_INPUT = 2
INTERRUPTED = 130

# Each command's place below this package, and its line in `pplm --help`.
_COMMANDS = {
    "synthesize": ("jobs.datasets:synthesize", "Make a labelled dataset from a description."),
    "label": ("jobs.datasets:label", "Label your own texts from the labels' descriptions."),
    "predict": ("predict:predict", "Label texts with a dataset's classifier."),
    "generate": ("generate:generate", "Print a steered continuation of a prompt."),
    "run": ("jobs.run:run", "Run a job from a file, and write what it makes."),
    "preview": ("jobs.preview:preview", "Show a few of a job's samples, and the time of them all."),
    "train": ("jobs.training:train", "Train an attribute on labelled examples."),
    "train-style": ("jobs.training:train_style", "Train an attribute that writes like your texts."),
    "build": ("jobs.datasets:build", "Build a dataset from the samples of jobs."),
    "submit": ("jobs.control:submit", "Queue a job and print its id."),
    "clone": ("jobs.control:clone", "Queue a job again, with changes."),
    "watch": ("jobs.control:watch", "Show a job's progress until it ends."),
    "cancel": ("jobs.control:cancel", "Stop a job and keep its finished samples."),
    "resume": ("jobs.control:resume", "Queue what a failed or cancelled job lacks."),
    "priority": ("jobs.control:priority", "Change a job's priority."),
    "list": ("listing:list_", "List jobs, datasets, files, models or attributes."),
    "samples": ("jobs.results:samples", "Print a job's samples."),
    "evaluate": ("jobs.results:evaluate", "Print each condition's mean scores."),
    "export": ("jobs.results:export", "Write a job's samples or a dataset's rows."),
    "push": ("jobs.push:push", "Upload a dataset to the Hugging Face Hub."),
    "delete": ("jobs.results:delete", "Delete a job or a dataset."),
    "upload": ("listing:upload", "Store a file, and show how it is read."),
    "import": ("attributes:import_", "Store a word list, a head or an exported attribute."),
    "attribute": ("attributes:attribute", "Show, download or delete an attribute."),
    "serve": ("serve:serve", "Migrate, then run the API and its workers."),
    "api": ("serve:api", "Run the API alone."),
    "worker": ("supervisor:worker", "Run one worker."),
    "doctor": ("doctor:doctor", "Check this installation, and say what to fix."),
    "migrate": ("database:migrate", "Bring the database to this version's schema."),
    "backup": ("database:backup", "Copy the whole database into a file."),
    "restore": ("database:restore", "Fill an empty database from a backup."),
}


class _LazyCommands(Mapping[str, click.Command]):
    def __getitem__(self, name: str) -> Any:
        return resolve_name(f"{__name__}.{_COMMANDS[name][0]}")

    def __iter__(self) -> Iterator[str]:
        return iter(_COMMANDS)

    def __len__(self) -> int:
        return len(_COMMANDS)


class _Main(click.Group):
    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in _COMMANDS.items()])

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


@click.group(cls=_Main, commands=_LazyCommands(), context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__)
def main() -> None:
    """Datasets of controlled text, by batched PPLM."""
