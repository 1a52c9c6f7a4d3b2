"""A guide: what `adaptive` asks of an attribute."""

from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor

from pplm.steering.base import Group, PlainPass
from pplm.steering.guidance import SecondContext
from pplm.steering.guides.resting import RestingWords
from pplm.steering.state import PerSequence, column

_RAMP_TOKENS = 6  # A bonus takes so long to come back after a telling word, so that such words do not come in strings.


class Guide(PerSequence):
    """Steers each sequence by one attribute of its own, so that twenty conditions take no more operations than one.

    It may bias the logits. If it `has_gradient`, it also has the cache perturbed for as long as it `is_short`.
    """

    per_sequence: ClassVar[tuple[str, ...]] = ("amount", "sign", "pressure", "short", "contexts", "neutral", "resting")
    has_gradient: ClassVar[bool] = False
    extra_caches: ClassVar[int] = 0  # the most `contexts` that it has, which bounds a batch's size
    contexts: tuple[SecondContext, ...] = ()  # in which the model also reads each new token
    budget: Tensor | float = 0  # for the perturbation, for an amount of 1
    resting: RestingWords | None = None  # that the perturbation must not raise
    neutral: Tensor | None = None  # [rows, vocabulary], the tokens that the perturbation must leave alone

    def __init__(self, group: Group, models: Sequence[Any], amount: Tensor, toward: Sequence[bool]) -> None:
        self.amount = amount  # each one's strength times this attribute's share of it; 0 if it has no such attribute
        self.sign = column((1.0 if each else -1.0 for each in toward), amount.device)
        self.pressure = torch.ones_like(amount)  # falls to 0 after a telling word, and climbs back to 1
        self.short = amount > 0  # whether each has yet to meet its goal

    def observe(self, plain: PlainPass, is_new: bool) -> None:
        if is_new:
            for context in self.contexts:
                context.feed(plain.tokens)
            self.pressure.add_(1 / _RAMP_TOKENS).clamp_(max=1).mul_(1 - self.take(plain.tokens))
        self.short.copy_(self.is_short(plain) & (self.amount > 0))

    def take(self, tokens: Tensor) -> Tensor:
        """Take in a new token, and say how much it told for the attribute, from 0 to 1."""
        return torch.zeros_like(self.amount)

    def add_bias(self, plain: PlainPass, log_q: Tensor, logits: Tensor) -> None:
        """Add to `logits` in place. log_q: the plain log-probabilities."""
        for tokens, sizes in self.bonuses(plain):
            # By the root, because the divergence that a bonus causes grows with its square.
            logits.scatter_add_(1, tokens, (sizes * self.amount[:, None].sqrt()).expand_as(tokens))

    def bonuses(self, plain: PlainPass) -> Iterator[tuple[Tensor, Tensor]]:
        """Tokens, and what to add to their logits for an amount of 1. Both [rows, n].

        Within a pair, a row gives each token at most one size that is not 0: a GPU adds them in no fixed order.
        """
        yield from ()

    def is_short(self, plain: PlainPass) -> Tensor:
        """Whether each sequence has yet to meet its goal."""
        return torch.zeros_like(self.short)

    def ascent(self, plain: PlainPass) -> Tensor:
        """The direction in which the hidden state would raise log p(a|x). [rows, hidden]."""
        return torch.zeros_like(plain.hidden)
