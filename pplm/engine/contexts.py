"""A spec's prompts as the model's tokens, and the refusal of those that it cannot take."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from pplm.backbones.chat import ChatRefused
from pplm.backbones.protocol import Backbone
from pplm.errors import FieldError, InvalidInput, invalid, quoted
from pplm.spec import limits
from pplm.spec.generate import GenerateSpec

_ERRORS_SHOWN = 20


class Context(NamedTuple):
    tokens: list[int]
    is_chat: bool


def context(backbone: Backbone[Any], spec: GenerateSpec, at: int, template: str | None, system: str | None) -> Context:
    prompt, field = spec.prompts[at], f"spec.prompts[{at}]"
    if len(text := prompt.wording(template)) > limits.PROMPT_CHARACTERS:
        raise invalid(field, f"has over {limits.PROMPT_CHARACTERS:,} characters with its template. Shorten either.")
    if (messages := prompt.conversation(template, system)) is None:
        return Context(backbone.context(text), False)
    try:
        return Context(backbone.chat_context(messages), True)
    except ChatRefused as error:
        raise invalid(field, f"{spec.model} cannot take prompt {quoted(prompt.id)} as a chat: {error}.") from error


def checked_lengths(backbone: Backbone[Any], spec: GenerateSpec, room: int, check: Callable[[], None]) -> Sequence[int]:
    """Each prompt's most tokens under any of its conditions. `room` is what a context may hold."""
    framings = {condition.name: (condition.template, condition.system) for condition in spec.conditions}
    every = set(framings.values())
    lengths = []
    for at, prompt in enumerate(spec.prompts):
        check()
        own = {framings[name] for name in prompt.conditions} if prompt.conditions else every
        lengths.append(max(len(context(backbone, spec, at, *framing).tokens) for framing in own))
    errors = [
        FieldError(
            f"spec.prompts[{at}]",
            f"prompt {quoted(spec.prompts[at].id)} has {length - 1:,} tokens, but the context of {spec.model} "
            f"({backbone.context_length:,}) leaves room for {max(room - 1, 0):,}. Shorten it or lower max_new_tokens.",
        )
        for at, length in enumerate(lengths)
        if length > room
    ]
    if errors:
        raise InvalidInput(*errors[:_ERRORS_SHOWN])
    return lengths
