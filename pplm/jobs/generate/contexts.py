"""A spec's prompts as requests to a backbone, and the refusal of those that it cannot take."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

from pplm.errors import FieldError, InvalidInput, invalid, quoted
from pplm.jobs.generate.warnings import spec_warnings
from pplm.models.base import Backbone
from pplm.models.pretrained.causal import CausalBackbone
from pplm.models.requests import Context, PromptRequest, Refused
from pplm.models.trained.backbone import TrainedBackbone
from pplm.spec import limits
from pplm.spec.generation.conditions import Condition
from pplm.spec.generation.generate import GenerateSpec, PromptsSpec
from pplm.steering.sequence import uniforms

_ERRORS_SHOWN = 20
_RESPELT = 4  # tokens that a thought may gain beside its marks


def request_of(
    spec: GenerateSpec, at: int, condition: Condition, sample: int = 0, stream: str = "", reasoning: str = ""
) -> PromptRequest:
    prompt, decoding = spec.prompts[at], spec.decoding_of(condition)
    texts = prompt.wordings(condition.template)
    if max(map(len, texts)) > limits.PROMPT_CHARACTERS:
        too_long = f"has over {limits.PROMPT_CHARACTERS:,} characters with its template. Shorten either."
        raise invalid(f"spec.prompts[{at}]", too_long)
    return PromptRequest(
        spec.task,
        texts,
        partial(uniforms, f"{stream}/context"),
        prompt.conversation(condition.template, condition.system),
        prompt.source_label,
        condition.target_label,
        sample / (spec.samples_per_prompt - 1) if spec.samples_per_prompt > 1 else 0.5,
        decoding.order,
        range(max(1, decoding.min_new_tokens), decoding.max_new_tokens + 1),
        spec.template_variables(),
        reasoning,
    )


def checked_context(backbone: Backbone[Any], spec: PromptsSpec, at: int, request: PromptRequest) -> Context:
    try:
        return backbone.build_context(request)
    except Refused as error:
        message = f"{spec.model} cannot take prompt {quoted(spec.prompts[at].id)}: it {error}."
        raise invalid(f"spec.prompts[{at}]", message) from error


def checked_lengths(
    backbone: Backbone[Any], spec: GenerateSpec, reserved: int, raise_if_cancelled: Callable[[], None]
) -> tuple[list[int], list[str]]:
    """Each prompt's most tokens under any of its conditions, and warnings. reserved: the attributes' positions."""
    room = backbone.context_length - spec.most_new_tokens() - reserved
    taken = f" once the attributes have {reserved:,}" if reserved else ""
    framings = {(condition.template, condition.system): condition for condition in spec.conditions}
    by_name = {condition.name: (condition.template, condition.system) for condition in spec.conditions}
    lengths: list[int] = []
    notes: Counter[str] = Counter()
    lowered = {"max_new_tokens"}
    for at, prompt in enumerate(spec.prompts):
        raise_if_cancelled()
        own = {by_name[name] for name in prompt.conditions} if prompt.conditions else framings
        contexts = [checked_context(backbone, spec, at, request_of(spec, at, framings[framing])) for framing in own]
        thinks = any(context.thought for context in contexts)
        lengths.append(max(len(context.tokens) for context in contexts) + thinks * (spec.reasoning_tokens + _RESPELT))
        lowered |= {"max_reasoning_tokens"} if thinks else set()
        notes.update({note for context in contexts for note in context.notes})
    errors = [
        FieldError(
            f"spec.prompts[{at}]",
            f"prompt {quoted(spec.prompts[at].id)} has {length - 1:,} tokens, but the context of {spec.model} "
            f"({backbone.context_length:,}) leaves room for {max(room - 1, 0):,}{taken}. "
            f"Shorten it or lower {' or '.join(sorted(lowered))}.",
        )
        for at, length in enumerate(lengths)
        if length > room
    ]
    if errors:
        raise InvalidInput(*errors[:_ERRORS_SHOWN])
    noted = [f"{count:,} of {len(lengths):,} prompts {note}." for note, count in sorted(notes.items())]
    return lengths, [*noted, *spec_warnings(spec, isinstance(backbone, TrainedBackbone), raise_if_cancelled)]


def is_too_short(backbone: Backbone[Any], spec: GenerateSpec, raise_if_cancelled: Callable[[], None]) -> bool:
    """Whether the job's texts need more of the model's context than its fast backbone has."""
    if not (isinstance(backbone, CausalBackbone) and backbone.is_cut_short):
        return False
    try:
        checked_lengths(backbone, spec, 0, raise_if_cancelled)
    except InvalidInput:
        return True
    return False
