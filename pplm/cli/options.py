"""What commands share: their options, and how they start."""

import logging
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from pplm.cli.connection import Connection
    from pplm.settings import Settings

FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
OUTPUT = click.Path(path_type=Path)
json_flag = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")


def start(log_level: int = logging.INFO) -> "Settings":
    """Read the settings and set up logging.

    The commands that log at INFO are the servers, whose logs a program reads unless they go to a terminal.
    """
    from pplm.logs import set_up_logging
    from pplm.settings import Settings

    settings = Settings.from_environment()
    is_collected = log_level == logging.INFO and not sys.stderr.isatty()
    set_up_logging(log_level, settings.log_format == "json" or (settings.log_format == "auto" and is_collected))
    return settings


def connect() -> "Connection":
    from pplm.cli.connection import Connection

    return Connection(start(logging.WARNING))
