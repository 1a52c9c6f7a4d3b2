"""The parts of a PPLM step that both methods share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn.functional import hardshrink

from pplm.attributes.bag import Bag
from pplm.attributes.head import Head
from pplm.backbones.protocol import Backbone, Cache
from pplm.engine.rows import Row, column, pulls

TINY = 1e-15


@dataclass(frozen=True)
class PlainPass:
    """The unperturbed model's view of the rows' texts so far."""

    step: int  # new tokens so far
    rows: Tensor  # [rows], their numbers in the batch, ascending
    tokens: Tensor  # [rows], x: the last of each text
    hidden: Tensor  # [rows, hidden], of x
    log_probs: Tensor  # [rows, vocabulary], log q
    past_sum: Tensor  # [rows, hidden], S: the sum of the hidden states before x
    past_count: Tensor  # [rows], n
    read_cache: Callable[[], Cache]

    @cached_property
    def anchor(self) -> Tensor:
        """q, with its zeros guarded for the KL term."""
        probs = probabilities(self.log_probs)
        return torch.where(probs <= TINY, probs + TINY, probs)

    @cached_property
    def cache(self) -> Cache:
        """U, which includes x. Only heads need it, so a subset of rows copies it on first use."""
        return self.read_cache()

    def select(self, rows: Tensor) -> Self:
        """The same for some of its rows, given by their numbers in the batch."""
        if len(rows) == len(self.rows):
            return self
        at = torch.searchsorted(self.rows, rows)
        per_row = (self.tokens[at], self.hidden[at], self.log_probs[at], self.past_sum[at], self.past_count[at])
        return type(self)(self.step, rows, *per_row, lambda: self.cache.select(at))


class Method(ABC):
    """Steers some rows of a batch, in a perturbed cache of their own. Settings are indexed by number in the batch."""

    as_published = False

    def __init__(self, backbone: Backbone[Any], batch: Sequence[Row], members: Sequence[int], cache: Cache) -> None:
        self.backbone = backbone
        self.rows = column(members, backbone.device)
        self.cache = cache.select(self.rows)
        self.bags = pulls(batch, members, Bag, backbone.device)
        self.heads = pulls(batch, members, Head, backbone.device)
        self.temperature = column((row.decoding.temperature for row in batch), backbone.device)

    @abstractmethod
    def steer(self, plain: PlainPass) -> Tensor:
        """Logits for the next token, with the temperature applied. `plain` holds just this method's rows."""

    @abstractmethod
    def keep(self, live: Tensor) -> None:
        """Forget the rows that have left the batch. live: a flag for every row of the batch."""

    def head_gradient(self, plain: PlainPass, probs: Tensor, steps: int, loss: Callable[[Tensor], Tensor]) -> Tensor:
        """The gradient with respect to p of a loss on the look-ahead's hidden states, [rows, steps, hidden]."""
        with torch.enable_grad():
            leaf = probs.detach().requires_grad_()
            ahead = self.backbone.look_ahead(plain.cache, leaf, steps, self.as_published)
            (at_probs,) = torch.autograd.grad(loss(ahead).sum(), leaf)
        return at_probs


def probabilities(logits: Tensor) -> Tensor:
    # A CPU crawls on denormal numbers, so nothing that small is kept.
    return logits.softmax(-1).clamp_(min=1e-26)


def kl_gradient(probs: Tensor, anchor: Tensor, scale: Tensor | float) -> Tensor:
    """Of scale × KL(p‖q) with respect to p. anchor: q."""
    return (probs / anchor).log_().add_(1).mul_(scale)


def through_softmax(at_probs: Tensor, probs: Tensor) -> Tensor:
    """A gradient with respect to p, as one with respect to the logits: p ⊙ (g − Σ p·g).

    This is autograd's own kernel, whose sum over the vocabulary rounds as the softmax's did. A more exact sum leaves
    a remainder that a head's normalised steps blow up, and the output then drifts from the published script's.
    """
    return hardshrink(torch.ops.aten._softmax_backward_data(at_probs, probs, -1, probs.dtype), 1e-30)
