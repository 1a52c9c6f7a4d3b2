"""What can be said with no tokenizer of whether a job's prompts fit its model.

No text has more tokens than bytes, and under the default models' tokenizers none has fewer than words.
"""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pplm.errors import invalid, quoted
from pplm.jobs.deployment import Deployment
from pplm.jobs.embed.spec import EmbedSpec
from pplm.jobs.kind import Needs
from pplm.jobs.synthesize.spec import SynthesizeSpec
from pplm.spec.generation.feasibility import tokens_for
from pplm.spec.generation.generate import GenerateSpec
from pplm.spec.known_models import KNOWN_MODELS, is_remote

_LENGTH_FIELDS = ("max_position_embeddings", "n_positions", "max_seq_len")
# In tokens, and more than each is likely to take.
_SPECIAL, _A_MESSAGE, _CHAT_TEMPLATE, _SYNTHESIS = 8, 8, 512, 1024
_Size = tuple[str, int, int]  # a field, and the fewest and the most tokens that it needs with its completion


def length_warnings(spec: Any, needs: Needs, deployment: Deployment) -> list[str]:
    """A warning unless every prompt is sure to fit. Refuses one that is sure not to."""
    if not isinstance(spec, GenerateSpec | EmbedSpec | SynthesizeSpec) or is_remote(spec.model):
        return []
    unchecked, fix = "Prompt lengths were not checked", "A worker checks them when the job starts."
    if not (room := _context_length(spec.model, spec.revision, deployment)):
        return [f"{unchecked}, since only a worker knows how many tokens {spec.model} holds. {fix}"]
    doubtful = []
    for field, fewest, most in _sizes(spec, needs):
        if fewest > room and spec.model in KNOWN_MODELS:
            cause = f"is too long: with its completion it has at least {fewest:,} tokens, and the context of"
            raise invalid(field, f"{cause} {spec.model} holds {room:,}. Shorten it or lower max_new_tokens.")
        doubtful += [field] * (most > room)
    if not doubtful:
        return []
    return [f"{unchecked}, and {doubtful[0]} may be too long for the {room:,} tokens of {quoted(spec.model)}. {fix}"]


def _context_length(model: str, revision: str | None, deployment: Deployment) -> int | None:
    trained = (each for each in deployment.trained if (each.name, each.revision) == (model, revision))
    if facts := next(trained, None) or KNOWN_MODELS.get(model):
        return facts.context_length
    try:
        config = json.loads(Path(model, "config.json").read_bytes())
        return next(int(config[name]) for name in _LENGTH_FIELDS if name in config)
    except (OSError, ValueError, TypeError, StopIteration):
        return None


def _sizes(spec: GenerateSpec | EmbedSpec | SynthesizeSpec, needs: Needs) -> Iterator[_Size]:
    if isinstance(spec, SynthesizeSpec):
        longest = (max(map(_bytes, values)) for values in (spec.labels.values(), *spec.vary.values()))
        yield "spec.about", 0, _bytes(spec.about) + sum(longest) + tokens_for(spec.constraints) + _SYNTHESIS
    elif isinstance(spec, EmbedSpec):
        for at, prompt in enumerate(spec.prompts):
            yield f"spec.prompts[{at}]", 0, _bytes(prompt.wording(None)) + _SPECIAL
    else:
        yield from _prompt_sizes(spec, needs)


def _prompt_sizes(spec: GenerateSpec, needs: Needs) -> Iterator[_Size]:
    framings = {each.name: (each.template, each.system) for each in spec.conditions}
    every, new = set(framings.values()), spec.most_new_tokens()
    described = [
        each.definition.to_bytes() for each in needs.attributes.values() if each.definition.kind == "described"
    ]
    horizon = max(each.steering.horizon_length or 0 for each in spec.conditions)
    reserved = _SPECIAL + max([horizon, *map(len, described)])
    of_chat = _CHAT_TEMPLATE + len(json.dumps(spec.chat_template_kwargs))
    for at, prompt in enumerate(spec.prompts):
        for template, system in {framings[name] for name in prompt.conditions} if prompt.conditions else every:
            messages = prompt.conversation(template, system)
            text = "\n".join(each["content"] for each in messages) if messages else prompt.wording(template)
            markup = of_chat + _A_MESSAGE * len(messages) if messages else 0
            yield f"spec.prompts[{at}]", len(text.encode().split()) + new, _bytes(text) + markup + reserved + new


def _bytes(text: str) -> int:
    return len(text.encode())
