"""Steering toward a head's label, or away from it."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor
from torch.nn.functional import linear, normalize

from pplm.steering.base import Group, PlainPass
from pplm.steering.described.guide import ContrastGuide
from pplm.steering.guides.base import Guide
from pplm.steering.guides.words import RowWords
from pplm.steering.head.model import Head
from pplm.steering.head.words import telling_words
from pplm.steering.state import PerSequence, by_row, column

BUDGET = 0.3
GOAL_MARGIN = 3.0  # The label's log-odds, which is a probability of 0.95.
GOAL_WORDS = 2.0  # To use whatever the head says, since a few tokens of prompt can make it sure by chance.
FIRST_BONUS = 7.0  # Until the text has those words.
SHORT_BONUS = 4.0  # Then, until it has the margin.
LATE_BONUS = 1.5  # After both.
PENALTY = 3.0  # On words that tell for the other side. It never fades, since one such word can turn a text.
GRADIENT_ONLY_BUDGET = 0.6  # These two are for a head with neutral words, on a side that no word gets a bonus for.
GRADIENT_ONLY_MARGIN = 6.0
MARGIN_SHARE = 0.5  # The head's own part of the gradient, beside 1 for its words, which a reader notices more.


class RowHeads(PerSequence):
    """A head for each row. All of them read every row in one product, and masks pick out each row's own labels."""

    per_sequence = ("_is_label", "_is_rival")

    def __init__(self, heads: Sequence[Head]) -> None:
        distinct = list(dict.fromkeys(heads))
        self._layer = torch.cat([head.weight for head in distinct]), torch.cat([head.bias for head in distinct])
        owners = torch.cat([torch.full_like(head.bias, at) for at, head in enumerate(distinct)])
        own = owners == owners.new_tensor([distinct.index(head) for head in heads])[:, None]
        is_label = torch.cat([head.is_label for head in distinct])
        self._is_label, self._is_rival = own & is_label, own & ~is_label

    def margin(self, pooled: Tensor) -> Tensor:
        logits = linear(pooled, *self._layer)
        return (logits * self._is_label).sum(-1) - logits.masked_fill(~self._is_rival, -torch.inf).logsumexp(-1)

    def margin_gradient(self, pooled: Tensor) -> Tensor:
        """The gradient of each row's margin at its mean state. [rows, hidden]."""
        rivals = linear(pooled, *self._layer).masked_fill(~self._is_rival, -torch.inf).softmax(-1)
        return (self._is_label.float() - rivals) @ self._layer[0]


class HeadGuide(Guide):
    """Holds back words that tell against the wanted side. Toward a label, it also helps those that tell for it."""

    per_sequence = ("heads", "helped", "held_back", "budget", "goal", "raising", "words_wanted")
    has_gradient = True

    def __init__(self, group: Group, heads: Sequence[Head], amount: Tensor, toward: Sequence[bool]) -> None:
        super().__init__(group, heads, amount, toward)
        self.heads = RowHeads(heads)
        words = list(map(telling_words, heads, toward))
        budgets = (GRADIENT_ONLY_BUDGET if each.is_gradient_only else BUDGET for each in words)
        goals = (GRADIENT_ONLY_MARGIN if each.is_gradient_only else GOAL_MARGIN for each in words)
        self.budget, self.goal = column(budgets, amount.device), column(goals, amount.device) * amount
        self.helped = RowWords([each.helped for each in words])
        self.held_back = RowWords([each.held_back for each in words])
        if any(head.neutral_words for head in heads):
            self.neutral = by_row(words, lambda each: each.neutral) & (amount > 0)[:, None]
        self.raising = normalize(by_row(words, lambda each: each.raising))
        self.words_wanted = GOAL_WORDS * amount * self.helped.values.any(1)

    def take(self, tokens: Tensor) -> Tensor:
        value, _ = self.helped.use(tokens)
        self.words_wanted -= value
        return value

    def is_short(self, plain: PlainPass) -> Tensor:
        margin = self.sign * self.heads.margin(plain.mean_states())
        return (margin < self.goal) | (self.words_wanted > 0)

    def bonuses(self, plain: PlainPass) -> Iterator[tuple[Tensor, Tensor]]:
        fading = torch.where(self.short, SHORT_BONUS, LATE_BONUS).masked_fill(self.words_wanted > 0, FIRST_BONUS)
        yield self.helped.tokens, (fading * self.pressure)[:, None] * self.helped.unused
        yield self.held_back.tokens, -PENALTY * self.held_back.values

    def ascent(self, plain: PlainPass) -> Tensor:
        # Equation 5 with no look-ahead: the head reads the mean hidden state, which holds this token's.
        gradient = normalize(self.heads.margin_gradient(plain.mean_states()))
        return self.raising + MARGIN_SHARE * self.sign[:, None] * gradient


class ReplyContrast(ContrastGuide):
    """Steers each chat's reply by the description of a head's label, as a described attribute does."""

    def __init__(self, group: Group, heads: Sequence[Head], amount: Tensor, toward: Sequence[bool]) -> None:
        is_reply = column((each.is_reply for each in group.sequences), amount.device)
        super().__init__(group, [head.described for head in heads if head.described], amount * is_reply, toward)
