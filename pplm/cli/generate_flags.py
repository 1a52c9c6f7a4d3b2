"""The flags of `pplm generate`."""

import logging
from typing import Any

import click

from pplm.cli.generate import print_samples
from pplm.cli.options import start


@click.command()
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
    print_samples(start(logging.WARNING), **options)
