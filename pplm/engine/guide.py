"""What `adaptive` asks of an attribute, and the table of words that every kind of attribute steers with."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from pplm.attributes.per_row import PerRow, by_row
from pplm.backbones.base import Backbone
from pplm.engine.perturbation import PlainPass

_TABLE_WORDS = 2048


class WordTable:
    """How much each token tells for an attribute, from 0 to 1."""

    def __init__(self, backbone: Backbone[Any], tokens: Tensor, scores: Tensor, ramp: tuple[float, float]) -> None:
        """scores: each token's, in standard deviations. ramp: the scores that count as 0 and as 1."""
        best = scores.topk(min(_TABLE_WORDS, int((scores > ramp[0]).sum())))
        self.tokens = tokens[best.indices]
        self.values = ((best.values - ramp[0]) / (ramp[1] - ramp[0])).clamp(max=1)
        # The direction in which a hidden state raises these tokens' logits above the average word's. [hidden].
        self.raising = self.values @ (backbone.output_vectors(self.tokens) - backbone.vocabulary.centre)


class RowWords(PerRow):
    """Each row's table, filled out with words of no value. [rows, words]."""

    def __init__(self, tables: Sequence[WordTable]) -> None:
        self.tokens = by_row(tables, lambda table: table.tokens)
        self.values = by_row(tables, lambda table: table.values)
        self.unused = self.values.clone()

    def use(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """Each row's token's value, and the same or, if the row has used it before, 0."""
        matches = self.tokens == tokens[:, None]
        fresh = self.unused * matches
        self.unused -= fresh
        return (self.values * matches).sum(1), fresh.sum(1)


class Guide(PerRow, ABC):
    """Steers each row by one attribute of one kind, so that twenty conditions take no more operations than one."""

    budget: Tensor | float  # nats a token while a row is short of its goal, for an amount of 1

    def __init__(self, amount: Tensor) -> None:
        self.amount = amount  # each row's strength times this attribute's share of it; 0 if it has no such attribute
        # Falls to 0 after a telling word and climbs back to 1, so that such words do not come in strings.
        self.pressure = torch.ones_like(amount)
        self.short = amount > 0  # whether each row has yet to meet its goal

    @abstractmethod
    def take(self, tokens: Tensor) -> Tensor:
        """Take in a new token, and say how much it told for the attribute, from 0 to 1."""

    @abstractmethod
    def is_short(self, plain: PlainPass) -> Tensor: ...

    @abstractmethod
    def bonuses(self, plain: PlainPass) -> Iterator[tuple[Tensor, Tensor]]:
        """Tokens, and what to add to their logits for an amount of 1. Both [rows, n].

        Within a pair, a row gives each token at most one size that is not 0: a GPU adds them in no fixed order.
        """

    @abstractmethod
    def ascent(self, plain: PlainPass) -> Tensor:
        """The direction in which the hidden state would lower the attribute's loss. [rows, hidden]."""
