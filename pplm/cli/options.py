"""What commands share: their flags, and how they start."""

import logging
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import click

from pplm import logs
from pplm.cli.connection import Connection
from pplm.settings import Settings

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]

FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
OUTPUT = click.Path(path_type=Path)
OUTPUT_HELP = ".jsonl, .csv or .parquet; for a dataset also .zip, or a Hugging Face folder."
json_flag = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")


def together(*options: Decorator) -> Decorator:
    """One decorator that adds all these flags, in this order."""

    def add(command: Callable[..., Any]) -> Callable[..., Any]:
        for option in reversed(options):
            command = option(command)
        return command

    return add


file_options = together(
    click.option("--sheet"),
    click.option("--header/--no-header", default=None, help="Whether the table has one.  [default: guessed]"),
    click.option("--encoding", help="Such as utf-8 or cp1250.  [default: guessed]"),
    click.option("--delimiter", help="One mark, tab, or none for whole lines.  [default: guessed]"),
)


def given(flags: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in flags.items() if value is not None}


def start(log_level: int = logging.INFO) -> Settings:
    """Read the settings and set up logging.

    The commands that log at INFO are the servers, whose logs a program reads unless they go to a terminal.
    """
    settings = Settings.from_environment()
    is_collected = log_level == logging.INFO and not sys.stderr.isatty()
    logs.set_up_logging(log_level, settings.log_format == "json" or (settings.log_format == "auto" and is_collected))
    return settings


def connect() -> Connection:
    return Connection(start(logging.WARNING))
