"""A guide: what `adaptive` asks of an attribute. Also the tables of words that several guides steer with."""

from collections.abc import Hashable, Iterator, Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor

from pplm.models.base import Backbone
from pplm.spec.attributes.base import AttributeModel
from pplm.steering.adaptive import config
from pplm.steering.base import Group, PlainPass
from pplm.steering.state import PerSequence, by_row, column


class WordTable:
    """How much each token tells for an attribute, from 0 to 1."""

    def __init__(self, backbone: Backbone[Any], tokens: Tensor, scores: Tensor, ramp: tuple[float, float]) -> None:
        """scores: each token's, in standard deviations. ramp: the scores that count as 0 and as 1."""
        best = scores.topk(min(config.TABLE_WORDS, int((scores > ramp[0]).sum())))
        self.tokens = tokens[best.indices]
        self.values = ((best.values - ramp[0]) / (ramp[1] - ramp[0])).clamp(max=1)
        # The direction in which a hidden state raises these tokens' logits above the average word's. [hidden].
        self.raising = self.values @ (backbone.output_vectors(self.tokens) - backbone.vocabulary.centre)


class RowWords(PerSequence):
    """Each row's table, filled out with words of no value. [rows, words]."""

    per_sequence = ("tokens", "values", "unused")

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


class Guide(PerSequence):
    """Steers each sequence by one attribute of its own, so that twenty conditions take no more operations than one.

    It may bias the logits. If it `has_gradient`, it also has the cache perturbed for as long as it `is_short`.
    """

    per_sequence: ClassVar[tuple[str, ...]] = ("amount", "sign", "pressure", "short")
    has_gradient: ClassVar[bool] = False
    runs_passes: ClassVar[bool] = False  # through the model, of its own
    order: ClassVar[int] = 9  # among guides. It is fixed because the order of a sum decides its rounding.
    budget: Tensor | float = 0  # nats a token for the perturbation, for an amount of 1

    def __init__(self, group: Group, models: Sequence[Any], amount: Tensor, toward: Sequence[bool]) -> None:
        self.amount = amount  # each one's strength times this attribute's share of it; 0 if it has no such attribute
        self.sign = column((1.0 if each else -1.0 for each in toward), amount.device)
        self.pressure = torch.ones_like(amount)  # falls to 0 after a telling word, and climbs back to 1
        self.short = amount > 0  # whether each has yet to meet its goal

    @staticmethod
    def primer_words(model: Any, stream: str) -> list[str]:
        """Words for a sequence's perturbed cache to hold beside its text."""
        return []

    def prepare(self, steps: list[int]) -> Hashable:
        """Get ready for the next step and return its shapes, as a processor does."""
        return None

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

    def neutral_tokens(self) -> Tensor | None:
        """The tokens whose probabilities the perturbation must leave alone, if there are any. [rows, vocabulary]."""
        return None

    def is_short(self, plain: PlainPass) -> Tensor:
        """Whether each sequence still needs gradient steps."""
        return torch.zeros_like(self.short)

    def ascent(self, plain: PlainPass) -> Tensor:
        """The direction in which the hidden state would raise log p(a|x). [rows, hidden]."""
        return torch.zeros_like(plain.hidden)


class BiasGuide(Guide):
    """Adds each model's fixed `token_bias`."""

    per_sequence = ("bias",)

    def __init__(self, group: Group, models: Sequence[AttributeModel], amount: Tensor, toward: Sequence[bool]) -> None:
        super().__init__(group, models, amount, toward)
        self.bias = by_row(models, lambda model: model.token_bias()) * (self.sign * amount.sqrt())[:, None]

    def add_bias(self, plain: PlainPass, log_q: Tensor, logits: Tensor) -> None:
        logits += self.bias
