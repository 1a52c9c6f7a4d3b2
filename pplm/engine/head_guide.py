"""Steering toward a head's label, or away from it."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from torch.nn.functional import normalize

from pplm.attributes.head import Head, RowHeads
from pplm.attributes.per_row import by_row
from pplm.backbones.base import Backbone
from pplm.engine.guide import Guide, RowWords, WordTable
from pplm.engine.perturbation import PlainPass
from pplm.engine.rows import column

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


class _Words(NamedTuple):
    helped: WordTable
    held_back: WordTable


_words: WeakKeyDictionary[Head, dict[bool, _Words]] = WeakKeyDictionary()
_ordinary: WeakKeyDictionary[Backbone[Any], Tensor] = WeakKeyDictionary()


def ordinary_states(backbone: Backbone[Any]) -> Tensor:
    """The mean hidden states of a few texts that have no attribute to speak of."""
    if backbone not in _ordinary:
        contexts = [backbone.context(text)[: backbone.context_length] for text in _ORDINARY_TEXTS]
        _ordinary[backbone] = torch.stack([backbone.read([context])[0].mean(0) for context in contexts])
    return _ordinary[backbone]


def _telling_words(backbone: Backbone[Any], head: Head, toward: bool) -> _Words:
    """Kept for as long as the head is, which is for all of a job's batches."""
    words = _words.setdefault(head, {})
    if toward not in words:
        vocabulary = backbone.vocabulary
        effect = vocabulary.effect(head.direction) if head.cue is None else vocabulary.raised_by(head.cue)
        effect = effect if toward else -effect
        # A label that ordinary text has anyway, such as "non_toxic", has no words worth asking for.
        helps = toward & (head.margin(ordinary_states(backbone)).mean() < USUAL_MARGIN)
        words[toward] = _Words(
            *(WordTable(backbone, vocabulary.tokens, scores, TELLING) for scores in (effect * helps, -effect))
        )
    return words[toward]


class HeadGuide(Guide):
    """Words that tell against the wanted side are held back. Toward a label, those that tell for it are helped too."""

    def __init__(self, backbone: Backbone[Any], heads: Sequence[Head], amount: Tensor, toward: Sequence[bool]) -> None:
        super().__init__(amount)
        self.heads, self.budget = RowHeads(heads), BUDGET
        self.sign = column((1.0 if each else -1.0 for each in toward), amount.device)
        words = [_telling_words(backbone, *pair) for pair in zip(heads, toward, strict=True)]
        self.helped, self.held_back = (RowWords(tables) for tables in zip(*words, strict=True))
        self.raising = normalize(
            by_row(words, lambda each: normalize(each.helped.raising, dim=0) - normalize(each.held_back.raising, dim=0))
        )
        # Words to use whatever the head says, since a few tokens of prompt can make it sure by chance.
        self.words_wanted = GOAL_WORDS * amount * self.helped.values.any(1)

    def take(self, tokens: Tensor) -> Tensor:
        value, _ = self.helped.use(tokens)
        self.words_wanted -= value
        return value

    def is_short(self, plain: PlainPass) -> Tensor:
        margin = self.sign * self.heads.margin(_pooled(plain))
        return (margin < GOAL_MARGIN * self.amount) | (self.words_wanted > 0)

    def bonuses(self, plain: PlainPass) -> Iterator[tuple[Tensor, Tensor]]:
        fading = torch.where(self.short, SHORT_BONUS, LATE_BONUS).masked_fill(self.words_wanted > 0, FIRST_BONUS)
        yield self.helped.tokens, (fading * self.pressure)[:, None] * self.helped.unused
        yield self.held_back.tokens, -PENALTY * self.held_back.values

    def ascent(self, plain: PlainPass) -> Tensor:
        # The head reads the mean hidden state, so its margin depends on this token's directly, with no look-ahead.
        return self.raising + MARGIN_SHARE * self.sign[:, None] * normalize(self.heads.margin_gradient(_pooled(plain)))


def _pooled(plain: PlainPass) -> Tensor:
    return (plain.past_sum + plain.hidden) / (plain.past_count[:, None] + 1)
