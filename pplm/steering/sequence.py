"""A sequence: one text to draw, with all that decides it. Its batch has no part in that."""

from collections import abc
from dataclasses import dataclass, field
from hashlib import shake_128
from itertools import zip_longest
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pplm.spec.constraints.rules import Constraints
from pplm.spec.generation.decoding import Decoding
from pplm.spec.generation.steering import Steering
from pplm.steering.attribute import AttributeModel
from pplm.steering.prompt import TokenizedPrompt


@dataclass(frozen=True)
class Term:
    """An attribute model in a sequence's loss. `pull` is its weight, negative to steer away."""

    model: AttributeModel
    pull: float = 1.0


@dataclass(frozen=True)
class Sequence(TokenizedPrompt):
    decoding: Decoding
    stream: str  # names its random numbers
    terms: abc.Sequence[Term] = ()
    steering: Steering = field(default_factory=Steering)  # the method that steers by the terms
    # Each makes a `LogitsProcessor` for a `Group`. Those run in order, after that method. Sequences that have the same
    # factory in the same place share a processor.
    processors: abc.Sequence[abc.Callable[[Any], Any]] = ()
    conditioning: Tensor | None = None  # what the backbone needs beside the tokens, such as a latent
    perturbation: Tensor | None = None  # a fitted ΔH, for its context's first slots. [slots, features]
    render: abc.Callable[[abc.Sequence[int]], str] | None = None  # the backbone's own way to spell the new tokens
    fills_gaps: bool = False  # so that its last token completes the text
    constraints: Constraints | None = None  # that its text is checked against
    rules: Any = None  # read only by the processor that keeps it to those, and heals its prompt's last token
    token_kinds: Tensor | None = None  # given these, it may not repeat runs of words, rather than of tokens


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
