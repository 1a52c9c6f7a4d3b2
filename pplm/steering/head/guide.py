"""Steering toward a head's label, or away from it."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor
from torch.nn.functional import linear, normalize

from pplm.steering.base import Group, PlainPass
from pplm.steering.described.guide import LATE_SHARE, ContrastGuide
from pplm.steering.guides.base import Guide
from pplm.steering.guides.resting import RestingWords
from pplm.steering.guides.words import RowWords
from pplm.steering.head.model import Head
from pplm.steering.head.words import telling_words
from pplm.steering.state import PerSequence, by_row, column

BUDGET = 0.3
GOAL_MARGIN = 3.0  # The label's log-odds, which is a probability of 0.95.
GOAL_WORDS = 1.25  # To use whatever the head says, since a few tokens of prompt can make it sure by chance.
FIRST_BONUS = 7.0  # Until the text has those words.
SHORT_BONUS = 4.0  # Then, until it has the margin.
LATE_BONUS = 1.5  # After both.
PENALTY = 3.0  # On words that tell for the other side. It never fades, since one such word can turn a text.
RESTING_SHARE = 0.85
PATIENCE_TOKENS, WAKING_TOKENS = 8, 12  # A text that stays short gets its resting words back, as some labels have few.
OPENING_TOKENS = 6  # A reply's steering takes so long to set in, since its opening decides who speaks.
REPLY_SHARE = 0.6  # Of a description's guidance, since the bonuses steer too.
USUAL_BUDGET = 0.6  # These are for the side that ordinary text is on, which no word gets a bonus for.
USUAL_GOAL_MARGIN = 5.0
ALARM_MARGIN = 0.5  # A text is left alone unless it falls below this.
ALARM_SLACK = 30.0  # A head is unsure of a short reply, whose alarm is lower by this over its length.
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


class _Goals(PerSequence):
    """The margin by which each row's head is to find its text on the wanted side."""

    per_sequence = ("heads", "is_reply", "is_usual", "_are_short", "_margins", "_signs")

    def __init__(self, group: Group, heads: Sequence[Head], amount: Tensor, toward: Sequence[bool]) -> None:
        self.heads, device = RowHeads(heads), amount.device
        self.is_reply = column((each.is_reply for each in group.sequences), device)
        self.is_usual = column((each.is_usual for each in map(telling_words, heads, toward)), device)
        self._are_short = ~self.is_usual
        self._margins = torch.where(self.is_usual, USUAL_GOAL_MARGIN, GOAL_MARGIN) * amount
        self._signs = column((1.0 if each else -1.0 for each in toward), device)

    def judge(self, plain: PlainPass) -> Tensor:
        """Whether each text is now short of its goal. On the usual side, it is so only from an alarm until then."""
        margin = self._signs * self.heads.margin(plain.mean_states())
        alarm = ALARM_MARGIN - self.is_reply * ALARM_SLACK / (plain.step + 1)
        is_due = ~self.is_usual | self._are_short | (margin < alarm)
        return self._are_short.copy_(is_due & (margin < self._margins))


class HeadGuide(Guide):
    """Holds back words that tell against the wanted side. Toward a label, it also helps those that tell for it."""

    per_sequence = ("goals", "helped", "rests", "held_back", "avoided", "budget", "raising", "words_wanted")
    has_gradient = True

    def __init__(self, group: Group, heads: Sequence[Head], amount: Tensor, toward: Sequence[bool]) -> None:
        super().__init__(group, heads, amount, toward)
        self.goals, words = _Goals(group, heads, amount, toward), list(map(telling_words, heads, toward))
        self.budget = torch.where(self.goals.is_usual, USUAL_BUDGET, BUDGET)
        self.helped = RowWords([each.helped for each in words])
        self.held_back = RowWords([each.held_back for each in words])
        self.avoided = RowWords([each.avoided for each in words])
        self.resting = RestingWords(group, [RESTING_SHARE] * len(heads))
        self.rests = self.resting.among(self.helped.tokens)
        if any(head.neutral_words for head in heads):
            self.neutral = by_row(words, lambda each: each.neutral) & (amount > 0)[:, None]
        self.raising = normalize(by_row(words, lambda each: each.raising))
        # A reply is judged without its request, and the request may well have asked for the label already.
        self.words_wanted = GOAL_WORDS * amount * (self.helped.unused.any(1) & ~self.goals.is_reply)

    def take(self, tokens: Tensor) -> Tensor:
        value, _ = self.helped.use(tokens)
        self.words_wanted -= value
        return value

    def is_short(self, plain: PlainPass) -> Tensor:
        return self.goals.judge(plain) | (self.words_wanted > 0)

    def bonuses(self, plain: PlainPass) -> Iterator[tuple[Tensor, Tensor]]:
        is_reply, short = self.goals.is_reply, self.short[:, None]
        is_first = (self.words_wanted > 0) | (self.short & is_reply)
        fading = torch.where(self.short, SHORT_BONUS, LATE_BONUS).masked_fill(is_first, FIRST_BONUS)
        fading *= torch.where(is_reply, _past_opening(plain), 1)
        awake = ((plain.step[:, None] - PATIENCE_TOKENS) / WAKING_TOKENS).clamp(0, 1) * short
        yield self.helped.tokens, (fading * self.pressure)[:, None] * self.helped.unused * awake.where(self.rests, 1)
        yield self.held_back.tokens, -PENALTY * self.held_back.values * short
        yield self.avoided.tokens, -PENALTY * self.avoided.values * ~short

    def ascent(self, plain: PlainPass) -> Tensor:
        # Equation 5 with no look-ahead: the head reads the mean hidden state, which holds this token's.
        gradient = normalize(self.goals.heads.margin_gradient(plain.mean_states()))
        return self.raising + MARGIN_SHARE * self.sign[:, None] * gradient


class ReplyContrast(ContrastGuide):
    """Steers each chat's reply by the description of a head's label, for as long as the head finds it short."""

    per_sequence = ("goals",)
    resting_share = RESTING_SHARE

    def __init__(self, group: Group, heads: Sequence[Head], amount: Tensor, toward: Sequence[bool]) -> None:
        self.goals = _Goals(group, heads, amount, toward)
        described = [head.described for head in heads if head.described]
        super().__init__(group, described, amount * self.goals.is_reply, toward)

    def share(self, plain: PlainPass) -> Tensor:
        is_short, late = self.members.of(self.goals.judge(plain)), self.amount * LATE_SHARE * ~self.goals.is_usual
        share = torch.where(is_short, super().share(plain), self.members.of(late))
        return share * REPLY_SHARE * self.members.of(_past_opening(plain))


def _past_opening(plain: PlainPass) -> Tensor:
    return (plain.step / OPENING_TOKENS).clamp(max=1)
