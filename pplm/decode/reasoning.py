"""What a model thinks before it answers. It is a sequence of its own, which nothing steers, constrains or scores."""

from typing import Any

from pplm.decode.outputs import SequenceOutput
from pplm.models.base import Backbone
from pplm.models.requests import Context
from pplm.spec.generation.decoding import Decoding
from pplm.steering.sequence import Sequence

_SAMPLING = ("temperature", "top_k", "top_p", "greedy")


def thought_sequence(backbone: Backbone[Any], context: Context, answer: Decoding, most: int, stream: str) -> Sequence:
    """context: one with a `thought`. answer: how the answer is drawn. most: tokens."""
    assert context.thought
    sampling = {name: getattr(answer, name) for name in _SAMPLING}
    decoding = Decoding(max_new_tokens=most, stop=[context.thought.end], **sampling).allowing_repeats()
    opened = context.tokens[: context.thought.start]
    return Sequence(opened, decoding, f"{stream}/reasoning", is_reply=True, render=backbone.decode)


def reasoning_of(backbone: Backbone[Any], output: SequenceOutput, most: int) -> str:
    """The answer's context spells it anew, which may take more tokens than were drawn."""
    text = output.completion.strip().replace("\0", "")
    tokens = backbone.encode([text])[0]
    return text if len(tokens) <= most else backbone.decode(tokens[:most]).rstrip("\ufffd")
