"""`pplm generate`."""

import logging
import os
import warnings
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import click

from pplm.cli.options import start
from pplm.client.paths import read_bounded
from pplm.errors import invalid
from pplm.jobs.admission import admit
from pplm.jobs.deployment import Deployment
from pplm.spec.attributes.references import key_as_attribute
from pplm.spec.parsing import check_plain, read_json
from pplm.store.database import EMBEDDED_FILE
from pplm.store.deployment import StoredDeployment
from pplm.store.results.models import read_model
from pplm.store.schema import open_database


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
def generate(
    prompt: str,
    attributes: Sequence[str],
    words: Sequence[str],
    descriptions: Sequence[str],
    against: Sequence[str],
    samples: int,
    model: str,
    max_new_tokens: int | None,
    method: str | None,
    strength: float | None,
    seed: int | None,
    **constraints: Any,
) -> None:
    """Print a steered continuation of PROMPT, with no server."""
    settings = start(logging.WARNING)
    named = list(map(key_as_attribute, attributes))
    bags = [{"words": _listed([bag])} for bag in words]
    if against and not descriptions:
        raise invalid("--against", 'needs -d, such as -d "a sarcastic remark" --against "a sincere remark".')
    described = [{"description": description, "against": list(against)} for description in descriptions]
    asked = {
        "model": model,
        "prompts": [prompt],
        "conditions": [{"name": "words", "attributes": [*named, *bags, *described]}],
        "samples_per_prompt": samples,
        "seed": seed,
        "decoding": {"max_new_tokens": max_new_tokens},
        "constraints": _constraints(**constraints),
        "steering": {"method": method, "strength": strength},
    }
    has_database = settings.database_url or (settings.home / EMBEDDED_FILE).exists()
    database = open_database(settings) if has_database else None
    check_plain(body := {"spec": asked})
    job = admit(body, StoredDeployment(database, None) if database else Deployment())

    # After the checks, since torch takes seconds to import.
    import torch

    from pplm.jobs.generate.pipeline import GeneratePipeline
    from pplm.library.driver import run_here
    from pplm.models.loading import LoadedBackbones
    from pplm.models.memory import tune_process

    tune_process()
    if settings.threads:
        torch.set_num_threads(settings.threads)
    warnings.showwarning = lambda message, *_, **__: click.echo(f"Warning: {message}", err=True)
    backbones = LoadedBackbones(
        settings.device, settings.dtype, partial(read_model, database, ()) if database else None
    )
    made = run_here(GeneratePipeline, job, backbones).samples
    continues = job.new.spec.task == "continue"
    click.echo("\n\n---\n\n".join(sample.prompt * continues + sample.completion for sample in made))


def _constraints(
    include: Sequence[str], exclude: Sequence[str], json_schema: str | None, **rest: Any
) -> dict[str, Any]:
    schema = None
    if json_schema is not None:
        is_inline = json_schema.lstrip().startswith("{")
        schema = read_json(os.fsencode(json_schema) if is_inline else read_bounded(Path(json_schema)))
    return {"include": _listed(include), "exclude": _listed(exclude), "json_schema": schema, **rest}


def _listed(flags: Sequence[str]) -> list[str]:
    return [word for flag in flags for word in flag.split(",") if word.strip()]
