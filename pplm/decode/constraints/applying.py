"""A job's constraints, token healing and repeats of words, as what a sequence needs to keep to them."""

from collections.abc import Sequence as Tokens
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

from pplm.decode.constraints.processor import ConstraintProcessor
from pplm.decode.constraints.rules import Compiled, Rules
from pplm.decode.constraints.tokens import token_table
from pplm.models.base import Backbone
from pplm.models.requests import PromptRequest
from pplm.spec.constraints.rules import Constraints
from pplm.spec.generation.generate import GenerateSpec
from pplm.steering.sequence import Sequence

_CONDITIONS_KEPT = 256


class JobConstraints:
    def __init__(self, backbone: Backbone[Any], spec: GenerateSpec) -> None:
        self._backbone, self._spec = backbone, spec
        self._compiled = lru_cache(_CONDITIONS_KEPT)(self._compile)

    def applied(self, sequence: Sequence, prompt: int, condition: int) -> Sequence:
        """The sequence of this prompt and condition, with its rules."""
        backbone, spec, decoding = self._backbone, self._spec, sequence.decoding
        if decoding.no_repeat_ngram_size and decoding.no_repeat_unit == "words":
            sequence = replace(sequence, token_kinds=token_table(backbone).kinds)
        constraints = spec.constraints_of(spec.conditions[condition], spec.prompts[prompt])
        if sequence.fills_gaps:  # its length is drawn first, so it can only be checked
            return replace(sequence, constraints=constraints)
        sequence, lead = _healed(backbone, sequence)
        if not (constraints or lead) or decoding.num_beams > 1:
            return sequence
        return constrained(backbone, sequence, constraints, self._compiled(condition), lead)

    def _compile(self, condition: int) -> Compiled:
        own = self._spec.constraints_of(self._spec.conditions[condition])
        return Compiled(token_table(self._backbone), own or Constraints())


def constrained(
    backbone: Backbone[Any],
    sequence: Sequence,
    constraints: Constraints | None,
    compiled: Compiled,
    lead: str = "",
    *,
    is_prompted: bool = False,
) -> Sequence:
    """The sequence with its `Rules`, which say what lead and is_prompted are."""
    decoding, spaced = sequence.decoding, compiled.table.encode(b" a")
    render = sequence.render or partial(_after, backbone, list(sequence.context[-8:]), "")
    if compiled.grammar and not lead and not render(spaced).startswith(" "):
        lead = " "  # this model spells a text's first word with a space, which its completion leaves out
    before = _continued(sequence.request)[-8:].removesuffix(lead)
    rules = Rules(compiled, constraints, decoding, lead, before, sequence.is_reply, is_prompted)
    if constraints:  # the rules decide when it may end
        decoding = decoding.model_copy(update={"min_new_tokens": 0, "stop_at_eos": True})
    processors = [ConstraintProcessor, *sequence.processors]
    return replace(sequence, decoding=decoding, constraints=constraints, rules=rules, processors=processors)


def _continued(request: PromptRequest | None) -> str:
    """The text that a completion goes on from."""
    if not request or request.task != "continue":
        return ""
    if request.messages is None:
        return request.texts[0]
    return request.messages[-1]["content"] if request.messages[-1]["role"] == "assistant" else ""


def _healed(backbone: Backbone[Any], sequence: Sequence) -> tuple[Sequence, str]:
    """The sequence without its prompt's last white space, if a word after that would be tokenised with it, and that."""
    request, text = sequence.request, _continued(sequence.request)
    if (
        not (request and sequence.decoding.token_healing and text[-1:].isspace())
        or sequence.render
        or sequence.conditioning is not None
    ):
        return sequence, ""
    alone, followed = backbone.encode([text[-64:], f"{text[-64:]}A"])
    if text[-1] != " " and followed[: len(alone)] == alone:
        return sequence, ""
    if request.messages is None:
        shorter = replace(request, texts=(text[:-1],))
    else:
        shorter = replace(request, messages=[*request.messages[:-1], {**request.messages[-1], "content": text[:-1]}])
    context = backbone.build_context(shorter).tokens
    if (
        len(context) > len(sequence.context) + 1
        or len(context) + sequence.decoding.max_new_tokens > backbone.context_length
    ):
        return sequence, ""
    return replace(sequence, context=context, render=partial(_after, backbone, context[-8:], text[-1])), text[-1]


def _after(backbone: Backbone[Any], context: list[int], lead: str, tokens: Tokens[int]) -> str:
    return backbone.decode([*context, *tokens])[len(backbone.decode(context)) :].removeprefix(lead)
