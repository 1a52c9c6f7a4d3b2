"""What the decoder takes and gives: a row is one text to draw."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import TypeVar

import torch
from torch import Tensor

from pplm.attributes.bag import Bag
from pplm.attributes.head import Head
from pplm.attributes.per_row import stacked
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
    is_reply: bool = False  # to a chat or a source, so that the context is no part of the text
    given: Tensor | None = None  # what the backbone holds of the row beside its tokens
    render: Callable[[Sequence[int]], str] | None = (
        None  # new tokens as the completion, if the backbone has its own way
    )
    fills_gaps: bool = False  # so that its last token completes the text

    @property
    def is_steered(self) -> bool:
        return any(term.pull for term in self.terms) and (
            self.steering.method == "original" or self.steering.strength > 0
        )

    @property
    def has_head(self) -> bool:
        return any(isinstance(term.model, Head) for term in self.terms)

    @property
    def wanted_bags(self) -> list[Bag]:
        return [term.model for term in self.terms if isinstance(term.model, Bag) and term.pull > 0]

    @property
    def is_primed(self) -> bool:
        """Under `adaptive`, whether its perturbed cache holds some of its bags' words beside the text."""
        return any(bag.fragmented_words for bag in self.wanted_bags)


@dataclass(frozen=True)
class Text:
    completion: str
    token_ids: list[int]
    finish_reason: FinishReason
    scores: Scores
    gradient_steps: int  # tokens that took one


def column(values: Iterable[float], device: torch.device) -> Tensor:
    """One setting of every row, as a tensor."""
    return torch.tensor(list(values), device=device)


def stacked_given(rows: Sequence[Row]) -> Tensor | None:
    return stacked(own) if (own := [row.given for row in rows if row.given is not None]) else None


def prompt_history(rows: Sequence[Row], steps: int, device: torch.device) -> Tensor:
    """What a sampler checks for repeats: each row's prompt, after enough of -1 to shift `steps` new tokens in."""
    prompts = [[] if row.is_reply else list(row.context[1:]) for row in rows]
    width = steps + max(map(len, prompts))
    return torch.tensor([[-1] * (width - len(prompt)) + prompt for prompt in prompts], device=device)


def abreast(
    rows: Sequence[Row], kind: type[Model], wanted: Callable[[float], bool] = bool
) -> Iterator[tuple[list[Model], list[float]]]:
    """Each row's first attribute of a kind whose pull is `wanted`, then each row's second, and so on.

    A row that has no more gets another row's, with a pull of 0.
    """
    own = [[(t.model, t.pull) for t in row.terms if isinstance(t.model, kind) and wanted(t.pull)] for row in rows]
    for terms in zip_longest(*own):
        spare = next(filter(None, terms))[0]
        yield [term[0] if term else spare for term in terms], [term[1] if term else 0.0 for term in terms]
