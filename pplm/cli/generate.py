"""`pplm generate`."""

import os
import warnings
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import click

from pplm.client.paths import read_bounded
from pplm.errors import invalid
from pplm.jobs.admission import admit
from pplm.jobs.deployment import Deployment
from pplm.settings import Settings
from pplm.spec.attributes.references import key_as_attribute
from pplm.spec.parsing import check_plain, read_json
from pplm.store.database import EMBEDDED_FILE
from pplm.store.deployment import StoredDeployment
from pplm.store.results.models import read_model
from pplm.store.schema import open_database


def print_samples(
    settings: Settings,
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
    made = run_here(GeneratePipeline, job, backbones, settings.cuda_graphs)[0].samples()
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
