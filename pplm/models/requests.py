"""A prompt as a backbone is handed it, and the context that the backbone makes of it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor


class Refused(Exception):
    """The backbone cannot take a prompt. The message goes on from "it"."""


@dataclass(frozen=True)
class PromptRequest:
    task: str
    texts: tuple[str, ...]
    uniforms: Callable[[int], Tensor] = torch.rand  # the row's numbers in [0, 1), for what is drawn before its tokens
    messages: Sequence[Mapping[str, str]] | None = None
    source_label: str | None = None
    target_label: str | None = None
    share: float = 0  # of the way from the first text to the second
    order: str = "forward"
    new_tokens: range = range(1, 2)  # the numbers of them that are allowed
    variables: Mapping[str, Any] = field(default_factory=dict)  # for the chat template
    reasoning: str = ""  # what the model has thought, if the chat asks it to think


class Thought(NamedTuple):
    start: int  # the context's tokens before it
    end: str  # what the model writes to end it


@dataclass(frozen=True)
class Context:
    tokens: list[int]
    is_reply: bool = False  # so that these tokens are no part of the text
    positions: list[int] | None = None  # of these tokens and then of exactly the new ones, if not simply in order
    render: Callable[[Sequence[int]], str] | None = None  # new tokens as the completion, if not what they add to these
    notes: tuple[str, ...] = ()  # what was not done as asked. Each goes on from "… prompts ".
    thought: Thought | None = None  # if the model is to think first. The tokens hold the request's `reasoning`.
