"""The flags that choose and order a job's samples, or a dataset's rows."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

Command = TypeVar("Command", bound=Callable[..., Any])

_OF_SAMPLES = (
    click.option("--search", "q", metavar="WORDS", help="Words that must all be in the text."),
    click.option("--condition"),
    click.option("--accepted/--not-accepted", default=None),
    click.option("--attribute", metavar="KEY", help="Score by this one.  [default: those of each sample's condition]"),
    click.option("--min-score", type=float),
    click.option("--max-score", type=float),
    click.option("--max-perplexity", type=float),
    click.option("--sort", metavar="KEY", help="Such as score or perplexity. -score puts the highest first."),
)
_OF_ROWS = (
    click.option("--split", help="Of a dataset.  [default: all of them]"),
    click.option("--label", help="Of a dataset."),
    click.option("--status", type=click.Choice(["undecided", "kept", "rejected", "changed"]), help="In its review."),
    click.option("--reviewed/--not-reviewed", default=None, help="Whether to apply its review.  [default: reviewed]"),
)
ROW_FILTERS = ("split", "label", "status", "reviewed")
SHARED_FILTERS = ("q", "sort", "bom")


def sample_filters(command: Command) -> Command:
    for option in reversed(_OF_SAMPLES):
        command = option(command)
    return command


def row_filters(command: Command) -> Command:
    for option in reversed(_OF_ROWS):
        command = option(command)
    return command


def given(flags: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in flags.items() if value is not None}
