"""Steering toward a bag that is mostly phrases and rare words, which the model reads as keywords before the text.

A bonus on such a word's first token cannot tell where the whole word fits. A model that expects the word can.
"""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from pplm.steering.bag.cue import Cue
from pplm.steering.bag.model import Bag
from pplm.steering.bag.progress import BagProgress, once_each
from pplm.steering.base import Group, PlainPass
from pplm.steering.guides.base import Guide
from pplm.steering.state import by_row, column

GOAL_WORDS = 1.0  # Such a word sets the topic by itself, and each costs as much fluency as all else together.
WEIGHT = 1.0  # Of the distribution after the keywords, against the plain one.
LATE_WEIGHT = 0.5  # After the goal. In full, the text goes on to list the other keywords.
BONUS = 1.0
FINISHING_BONUS = 2.0  # Small, so that "money" need not become "money back" where that does not fit.
OVERDUE_BONUS = 0.27  # More for each token that a text is overdue.
TEXT_TOKENS = 40  # A shorter text grows overdue sooner, in proportion.
WORD_TOKENS = 3  # So does one whose words are longer, as in a script that the model spells letter by letter.


class CuedBag(Guide):
    """Follows the model as it would write after the keywords, with a small bonus that grows until one is used."""

    per_sequence = ("progress", "haste")
    extra_caches = 1

    def __init__(self, group: Group, bags: Sequence[Bag], amount: Tensor, toward: Sequence[bool]) -> None:
        super().__init__(group, bags, amount, toward)
        self.cue = Cue(group, [bag.words if own else () for bag, own in zip(bags, amount.tolist(), strict=True)])
        self.contexts, self.progress = (self.cue,), BagProgress(bags, retries=True)
        lengths = (each.decoding.reserved_tokens for each in group.sequences)
        self.haste = column((max(1.0, TEXT_TOKENS / each) for each in lengths), amount.device)
        self.haste *= by_row(bags, lambda bag: (_mean_tokens(bag) / WORD_TOKENS).clamp(min=1))

    def take(self, tokens: Tensor) -> Tensor:
        return self.progress.advance(tokens).float()

    def is_short(self, plain: PlainPass) -> Tensor:
        return self.progress.words_used() < self.amount * GOAL_WORDS

    def add_bias(self, plain: PlainPass, log_q: Tensor, logits: Tensor) -> None:
        weight = torch.where(self.short, WEIGHT, LATE_WEIGHT)
        self.cue.add_to(logits, log_q, weight * self.amount.clamp(max=1).sqrt())
        super().add_bias(plain, log_q, logits)

    def bonuses(self, plain: PlainPass) -> Iterator[tuple[Tensor, Tensor]]:
        sizes = torch.where(self.progress.begun(), FINISHING_BONUS, (BONUS * self.pressure * self.short)[:, None])
        sizes += self.progress.overdue_bonus(plain.step * self.haste, OVERDUE_BONUS)
        yield once_each(self.progress.wanted(), sizes)
        yield self.progress.run_on_penalties()


def _mean_tokens(bag: Bag) -> Tensor:
    return (bag.forms.tokens >= 0).sum(1).float().mean()
