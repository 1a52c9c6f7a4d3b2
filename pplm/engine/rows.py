"""What the decoder takes and gives: a row is one text to draw."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import torch
from torch import Tensor

from pplm.attributes.bag import Bag
from pplm.attributes.head import Head
from pplm.spec.decoding import Decoding
from pplm.spec.sample import FinishReason, Scores
from pplm.spec.steering import Steering

Model = TypeVar("Model", Bag, Head)


@dataclass(frozen=True)
class Term:
    """An attribute model in a row's loss. `pull` is its weight, negative to steer away."""

    model: Bag | Head
    pull: float = 1.0


@dataclass(frozen=True)
class Row:
    context: Sequence[int]
    terms: Sequence[Term]
    steering: Steering
    decoding: Decoding
    stream: str  # names the row's random numbers
    is_reply: bool = False  # to a chat, so that the context is no part of the text

    @property
    def is_steered(self) -> bool:
        return any(term.pull for term in self.terms) and (
            self.steering.method == "original" or self.steering.strength > 0
        )

    @property
    def has_head(self) -> bool:
        return any(isinstance(term.model, Head) for term in self.terms)


@dataclass(frozen=True)
class Text:
    completion: str
    token_ids: list[int]
    finish_reason: FinishReason
    scores: Scores


def column(values: Iterable[float], device: torch.device) -> Tensor:
    """One setting of every row, as a tensor."""
    return torch.tensor(list(values), device=device)


def pulls(rows: Sequence[Row], members: Sequence[int], kind: type[Model], device: torch.device) -> dict[Model, Tensor]:
    """Each attribute model of a kind that these members use, with its pull on every row of the batch."""
    found: dict[Model, list[float]] = {}
    for member in members:
        for term in rows[member].terms:
            if isinstance(term.model, kind):
                found.setdefault(term.model, [0.0] * len(rows))[member] += term.pull
    return {model: column(pull, device) for model, pull in found.items()}
