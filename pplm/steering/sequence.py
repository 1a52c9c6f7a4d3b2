"""A sequence: one text to draw, with all that decides it. Its batch has no part in that."""

from __future__ import annotations

from collections import abc
from dataclasses import dataclass, field
from hashlib import shake_128
from itertools import zip_longest
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from pplm.models.requests import PromptRequest
from pplm.spec.constraints.rules import Constraints
from pplm.spec.generation.decoding import Decoding
from pplm.spec.generation.steering import Steering

if TYPE_CHECKING:
    from pplm.decode.constraints.rules import Rules
    from pplm.spec.attributes.base import AttributeModel
    from pplm.steering.base import ProcessorFactory


@dataclass(frozen=True)
class Term:
    """An attribute model in a sequence's loss. `pull` is its weight, negative to steer away."""

    model: AttributeModel
    pull: float = 1.0


@dataclass(frozen=True)
class Sequence:
    context: abc.Sequence[int]  # the tokens to continue
    decoding: Decoding
    stream: str  # names its random numbers
    terms: abc.Sequence[Term] = ()
    steering: Steering = field(default_factory=Steering)  # the method that steers by the terms
    # They run in order, after that method. Sequences that have the same factory in the same place share a processor.
    processors: abc.Sequence[ProcessorFactory] = ()
    request: PromptRequest | None = None  # what the context was built from
    is_reply: bool = False  # to a chat or a source, so that the context is no part of the text
    conditioning: Tensor | None = None  # what the backbone needs beside the tokens, such as a latent
    render: abc.Callable[[abc.Sequence[int]], str] | None = None  # the backbone's own way to spell the new tokens
    fills_gaps: bool = False  # so that its last token completes the text
    constraints: Constraints | None = None  # that its text is checked against
    rules: Rules | None = None  # for the processor that keeps it to those, and heals its prompt's last token
    token_kinds: Tensor | None = None  # given these, it may not repeat runs of words, rather than of tokens

    @property
    def opening(self) -> str:
        """The part of the text that comes before its completion."""
        return self.request.texts[0] if self.request and self.request.task == "continue" and not self.is_reply else ""


def uniforms(stream: str, count: int) -> Tensor:
    """Numbers in [0, 1) that depend on `stream` alone: not on the device, the batch or any library's version."""
    bits = np.frombuffer(shake_128(stream.encode()).digest(4 * count), "<u4")
    return torch.from_numpy((bits >> 8).astype(np.float32) / 2**24)


def term_columns(
    sequences: list[Sequence], wanted: abc.Callable[[Term], bool]
) -> abc.Iterator[tuple[list[Any], list[float]]]:
    """The models and pulls of each sequence's first wanted term, then of each one's second, and so on.

    A sequence that has no more gets another's model, with a pull of 0.
    """
    for terms in zip_longest(*([term for term in each.terms if term.pull and wanted(term)] for each in sequences)):
        spare = next(filter(None, terms)).model
        yield [term.model if term else spare for term in terms], [term.pull if term else 0.0 for term in terms]
