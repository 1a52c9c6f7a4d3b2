"""Steering toward a bag by bonuses on its words and by the gradient."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from pplm.steering.bag.model import RELATED_RAMP, Bag
from pplm.steering.bag.progress import BagProgress, once_each
from pplm.steering.base import TINY, Group, PlainPass
from pplm.steering.guides.base import Guide
from pplm.steering.guides.words import RowWords
from pplm.steering.sequence import uniforms
from pplm.steering.state import by_row, stacked

BUDGET = 0.3
GOAL_WORDS = 3.0  # With so many, the model keeps to the topic by itself.
FIRST_BONUS = 6.0  # The first word is the dear one. Each makes the next likelier.
LAST_BONUS = 2.0  # On the eve of the goal.
LATE_BONUS = 1.0  # After it, against drifting off.
OVERDUE_BONUS = 0.6  # More for each token that a text is overdue.
RESTING_SHARE = 0.2  # Each text leaves out other words, or a bag's commonest would be in most texts of a dataset.
RESTING_PENALTY = 1.5
NEVER_RESTING = 8  # A small bag needs all of its words.
FINISHING_BONUS = 8.0  # A word that is begun should be finished.
FRAGMENT_SHARE = 0.5  # A fragment also starts other words, so its probability overstates how well the bag's would fit.
PHRASE_SHARE = 0.35  # Of every bonus, for a phrase among single words. In full, they force it in where it does not fit.


class TowardBag(Guide):
    """Helps the bag's words and those like them, less and less until the text has a few."""

    per_sequence = ("progress", "related", "related_used", "raising", "resting", "is_fragmented", "is_phrase")
    has_gradient, budget = True, BUDGET

    def __init__(self, group: Group, bags: Sequence[Bag], amount: Tensor, toward: Sequence[bool]) -> None:
        super().__init__(group, bags, amount, toward)
        tables = [bag.related(RELATED_RAMP) for bag in bags]
        self.progress, self.related, self.related_used = BagProgress(bags), RowWords(tables), torch.zeros_like(amount)
        self.raising = by_row(tables, lambda table: table.raising)
        words = {bag: bag.forms.words.cpu() for bag in set(bags)}
        resting = [_resting(words[bag], each.stream) for bag, each in zip(bags, group.sequences, strict=True)]
        self.resting = stacked(resting).to(amount.device)  # [rows, forms], like the next two
        self.is_fragmented = by_row(bags, lambda bag: bag.forms.opens_with_fragment)
        self.is_phrase = by_row(bags, _phrases)

    def take(self, tokens: Tensor) -> Tensor:
        finished = self.progress.advance(tokens)
        value, fresh = self.related.use(tokens)
        self.related_used += fresh
        return value.masked_fill(finished, 1)

    def is_short(self, plain: PlainPass) -> Tensor:
        """Whether it lacks words. One must be the bag's own, since only those count in its score."""
        wanting = (self._done() < 1) | (self.progress.words_used() == 0)
        return wanting & (self.progress.wanted() >= 0).any(1)

    def bonuses(self, plain: PlainPass) -> Iterator[tuple[Tensor, Tensor]]:
        fading = torch.where(self.short, FIRST_BONUS + (LAST_BONUS - FIRST_BONUS) * self._done(), LATE_BONUS)
        opening, begun = (fading * self.pressure)[:, None], self.progress.begun()
        sizes = torch.where(begun, FINISHING_BONUS, torch.where(self.is_fragmented, opening * FRAGMENT_SHARE, opening))
        sizes += self.progress.overdue_bonus(plain.step, OVERDUE_BONUS)
        sizes = torch.where(self.is_phrase, sizes * PHRASE_SHARE, sizes)
        # A word of several tokens gets no penalty, which would fall on all that start as it does.
        sizes = torch.where(self.resting & ~begun, -RESTING_PENALTY * ~self.progress.runs_on, sizes)
        yield once_each(self.progress.wanted(), sizes)
        yield self.related.tokens, opening * self.related.unused
        yield self.progress.run_on_penalties()

    def ascent(self, plain: PlainPass) -> Tensor:
        return self.raising

    def _done(self) -> Tensor:
        goal = GOAL_WORDS * self.amount.clamp(min=TINY)
        return ((self.progress.words_used() + self.related_used) / goal).clamp(max=1)


def _resting(words: Tensor, stream: str) -> Tensor:
    """Whether this sequence leaves each form's word out. [forms]."""
    count = int(words.max()) + 1
    order = uniforms(f"{stream}/words", count).argsort(stable=True)
    return (order < min(RESTING_SHARE * count, count - NEVER_RESTING))[words]


def _phrases(bag: Bag) -> Tensor:
    """Whether each form is a phrase that is to wait for its place, while the bag's other words steer. [forms]."""
    return (bag.forms.tokens[:, 1] >= 0) & ~bag.forms.opens_with_fragment & bag.reads_keywords
