"""What `adaptive` asks of an attribute, and the table of words that every kind of attribute steers with."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from pplm.backbones.protocol import Backbone
from pplm.engine.perturbation import PlainPass

_TABLE_WORDS = 2048


class WordTable:
    """How much each token tells for an attribute, from 0 to 1."""

    def __init__(self, backbone: Backbone[Any], tokens: Tensor, scores: Tensor, ramp: tuple[float, float]) -> None:
        """scores: each token's, in standard deviations. ramp: the scores that count as 0 and as 1."""
        best = scores.topk(min(_TABLE_WORDS, int((scores > ramp[0]).sum())))
        self.tokens = tokens[best.indices]
        self.values = ((best.values - ramp[0]) / (ramp[1] - ramp[0])).clamp(max=1)
        self.by_token = scores.new_zeros(backbone.vocabulary_size).index_put_((self.tokens,), self.values)
        # The direction in which a hidden state raises these tokens' logits above the average word's. [hidden].
        self.raising = self.values @ (backbone.output_vectors(self.tokens) - backbone.vocabulary.centre)


class Guide(ABC):
    """One attribute's part in steering the rows that name it in one direction. `at` is always places in `rows`."""

    budget: float  # nats a token while a row is short of its goal, for an amount of 1

    def __init__(self, rows: Tensor, amount: Tensor) -> None:
        self.rows = rows  # numbers in the batch, ascending
        self.amount = amount  # each row's strength, times this attribute's share of it
        # Falls to 0 after a telling word and climbs back to 1, so that such words do not come in strings.
        self.pressure = torch.ones_like(amount)

    def primer(self, stream: str) -> Sequence[str]:
        """Words for a row's perturbed cache to hold beside the text."""
        return ()

    @abstractmethod
    def observe(self, at: Tensor, plain: PlainPass) -> Tensor:
        """Take in the last token, and say how much it told for the attribute, from 0 to 1."""

    @abstractmethod
    def is_short(self, at: Tensor) -> Tensor:
        """Whether each row has yet to meet its goal."""

    @abstractmethod
    def bonuses(self, at: Tensor) -> tuple[Tensor, Tensor]:
        """Tokens, and what to add to their logits for an amount of 1. Both [rows, n]; a token may come twice."""

    @abstractmethod
    def ascent(self, at: Tensor) -> Tensor:
        """The direction in which the hidden state would lower the attribute's loss. [rows, hidden]."""

    def among(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """For the rows that are both its own and among these: `at`, and their places among these."""
        at = torch.isin(self.rows, rows).nonzero()[:, 0]
        return at, torch.searchsorted(rows, self.rows[at])
