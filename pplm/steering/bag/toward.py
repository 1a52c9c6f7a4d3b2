"""Steering toward a bag by bonuses on its words and by the gradient."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from pplm.steering.bag.model import RELATED_RAMP, Bag
from pplm.steering.bag.progress import BagProgress, once_each
from pplm.steering.base import TINY, Group, PlainPass
from pplm.steering.guides.base import Guide
from pplm.steering.guides.resting import RestingWords
from pplm.steering.guides.words import RowWords
from pplm.steering.state import by_row

BUDGET = 0.3
GOAL_WORDS = 2.5  # With so many, the model keeps to the topic by itself.
FIRST_BONUS = 6.0  # The first word is the dear one. Each makes the next likelier.
LAST_BONUS = 2.0  # On the eve of the goal.
LATE_BONUS = 1.0  # After it, against drifting off.
OVERDUE_BONUS = 0.6  # More for each token that a text is overdue.
RESTING_SHARE = 0.8
RESTING_PENALTY = 3.0  # A text that is on the topic would otherwise come to its commonest words by itself.
NEVER_RESTING = 12  # words, on average, since a small bag needs all that it has
FINISHING_BONUS = 8.0  # A word that is begun should be finished.
FRAGMENT_SHARE = 0.5  # A fragment also starts other words, so its probability overstates how well the bag's would fit.
PHRASE_SHARE = 0.35  # Of every bonus, for a phrase among single words. In full, they force it in where it does not fit.


class TowardBag(Guide):
    """Helps the bag's words and those like them, less and less until the text has a few."""

    per_sequence = ("progress", "related", "related_used", "raising", "related_rests", "is_fragmented", "is_phrase")
    resting: RestingWords
    has_gradient, budget = True, BUDGET

    def __init__(self, group: Group, bags: Sequence[Bag], amount: Tensor, toward: Sequence[bool]) -> None:
        super().__init__(group, bags, amount, toward)
        tables = [bag.related(RELATED_RAMP) for bag in bags]
        self.progress, self.related, self.related_used = BagProgress(bags), RowWords(tables), torch.zeros_like(amount)
        self.raising = by_row(tables, lambda table: table.raising)
        self.resting = RestingWords(group, [min(RESTING_SHARE, 1 - NEVER_RESTING / len(bag.words)) for bag in bags])
        self.related_rests = self.resting.among(self.related.tokens)
        self.is_fragmented = by_row(bags, lambda bag: bag.forms.opens_with_fragment)  # [rows, forms], like the next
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
        rests = self.resting.among((wanted := self.progress.wanted()).clamp(min=0)) & ~begun
        yield once_each(wanted, torch.where(rests, -RESTING_PENALTY * ~self.progress.runs_on, sizes))
        yield self.related.tokens, opening * self.related.unused * ~self.related_rests
        yield self.progress.run_on_penalties()

    def ascent(self, plain: PlainPass) -> Tensor:
        return self.raising

    def _done(self) -> Tensor:
        goal = GOAL_WORDS * self.amount.clamp(min=TINY)
        return ((self.progress.words_used() + self.related_used) / goal).clamp(max=1)


def _phrases(bag: Bag) -> Tensor:
    """Whether each form is a phrase that is to wait for its place, while the bag's other words steer. [forms]."""
    return (bag.forms.tokens[:, 1] >= 0) & ~bag.forms.opens_with_fragment & bag.reads_keywords
