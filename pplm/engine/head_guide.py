"""Steering toward a head's label, or away from it."""

from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from torch.nn.functional import normalize

from pplm.attributes.head import Head
from pplm.backbones.protocol import Backbone
from pplm.engine.guide import Guide, WordTable
from pplm.engine.perturbation import PlainPass

# All at strength 1. The budget is in nats a token, bonuses in logits, and the ramp in standard deviations of effect.
BUDGET = 0.3
FIRST_BONUS = 7.0
SHORT_BONUS = 4.0
LATE_BONUS = 1.5
PENALTY = 3.0
GOAL_MARGIN = 3.0
USUAL_MARGIN = 2.0
GOAL_WORDS = 2.0
TELLING = (1.5, 3.5)
MARGIN_SHARE = 0.5  # of the gradient, beside 1 for the word tables
_ORDINARY_TEXTS = (
    "The committee will meet again on Tuesday to go over the figures for the second quarter.",
    "She opened the door, put her keys on the table and went into the next room.",
    "The river rises in the hills to the north and flows for about sixty miles.",
    "I usually take the bus, but this week I have been walking to the office.",
)
_ordinary: WeakKeyDictionary[Backbone[Any], Tensor] = WeakKeyDictionary()


def ordinary_states(backbone: Backbone[Any]) -> Tensor:
    """The mean hidden states of a few texts that have no attribute to speak of."""
    if backbone not in _ordinary:
        contexts = [backbone.context(text)[: backbone.context_length] for text in _ORDINARY_TEXTS]
        _ordinary[backbone] = torch.stack([backbone.read([context])[0].mean(0) for context in contexts])
    return _ordinary[backbone]


class HeadGuide(Guide):
    """Words that tell against the wanted side are held back. Toward a label, those that tell for it are helped too."""

    def __init__(self, backbone: Backbone[Any], head: Head, rows: Tensor, amount: Tensor, toward: bool) -> None:
        super().__init__(rows, amount)
        self.head, self.sign, self.budget = head, 1 if toward else -1, BUDGET
        vocabulary = backbone.vocabulary
        effect = self.sign * (vocabulary.effect(head.direction) if head.cue is None else vocabulary.raised_by(head.cue))
        # A label that ordinary text has anyway, such as "non_toxic", has no words worth asking for.
        helps = toward & (head.margin(ordinary_states(backbone)).mean() < USUAL_MARGIN)
        self.helped = WordTable(backbone, vocabulary.tokens, effect * helps, TELLING)
        self.held_back = WordTable(backbone, vocabulary.tokens, -effect, TELLING)
        self.raising = normalize(
            normalize(self.helped.raising, dim=0) - normalize(self.held_back.raising, dim=0), dim=0
        )
        self.unused = self.helped.values.repeat(len(rows), 1)
        self.pooled = amount.new_zeros(len(rows), backbone.hidden_size)
        # Words to use whatever the head says, since a few tokens of prompt can make it sure by chance.
        self.words_wanted = GOAL_WORDS * amount * self.helped.values.any()

    def observe(self, at: Tensor, plain: PlainPass) -> Tensor:
        self.pooled[at] = (plain.past_sum + plain.hidden) / (plain.past_count[:, None] + 1)
        if not plain.step:
            return torch.zeros_like(self.amount[at])
        self.unused[at] *= self.helped.tokens != plain.tokens[:, None]
        self.words_wanted[at] -= self.helped.by_token[plain.tokens]
        return self.helped.by_token[plain.tokens]

    def is_short(self, at: Tensor) -> Tensor:
        margin = self.sign * self.head.margin(self.pooled[at])
        return (margin < GOAL_MARGIN * self.amount[at]) | (self.words_wanted[at] > 0)

    def bonuses(self, at: Tensor) -> tuple[Tensor, Tensor]:
        fading = torch.where(self.is_short(at), SHORT_BONUS, LATE_BONUS).masked_fill(
            self.words_wanted[at] > 0, FIRST_BONUS
        )
        helping = (fading * self.pressure[at])[:, None] * self.unused[at]
        tokens = torch.cat([self.helped.tokens, self.held_back.tokens]).expand(len(at), -1)
        return tokens, torch.cat([helping, -PENALTY * self.held_back.values.expand(len(at), -1)], 1)

    def ascent(self, at: Tensor) -> Tensor:
        # The head reads the mean hidden state, so its margin depends on this token's directly, with no look-ahead.
        return self.raising + MARGIN_SHARE * self.sign * normalize(self.head.margin_gradient(self.pooled[at]))
