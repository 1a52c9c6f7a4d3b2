"""A smaller job with the same settings, for a preview or a top-up."""

import math
from collections import defaultdict
from collections.abc import Mapping
from random import Random

from pplm.spec.generation.generate import GenerateSpec


def prompts_by_condition(spec: GenerateSpec) -> dict[str, list[int]]:
    """The positions of the prompts that run under each condition, for those that have any."""
    found: dict[str, list[int]] = {condition.name: [] for condition in spec.conditions}
    for position, prompt in enumerate(spec.prompts):
        for name in prompt.conditions or found:
            found[name].append(position)
    return {name: positions for name, positions in found.items() if positions}


def narrowed(spec: GenerateSpec, prompts: Mapping[str, list[int]], samples_per_prompt: int, seed: int) -> GenerateSpec:
    """A spec with fewer prompts.

    Runs each condition on the given prompts alone. Every condition stays, so the scores keep their keys.
    """
    conditions = defaultdict(list)
    for name, positions in prompts.items():
        for position in positions:
            conditions[position].append(name)
    kept = [
        spec.prompts[at].model_copy(update={"conditions": conditions[at], "seed": None}) for at in sorted(conditions)
    ]
    return spec.model_copy(update={"prompts": kept, "samples_per_prompt": samples_per_prompt, "seed": seed})


def preview_of(spec: GenerateSpec, samples: int) -> GenerateSpec:
    """A spec of about so many samples, shared evenly among the conditions, on the same prompts where it can."""
    available = prompts_by_condition(spec)
    each = math.ceil(samples / len(available))
    chosen = {name: Random(spec.seed).sample(own, min(each, len(own))) for name, own in available.items()}
    repeats = min(math.ceil(each / max(map(len, chosen.values()))), spec.samples_per_prompt)
    return narrowed(spec, chosen, repeats, spec.seed)
