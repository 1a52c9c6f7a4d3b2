"""Steering toward a bag that is mostly phrases and rare words, which the model reads as keywords before the text.

A bonus on such a word's first token cannot tell where the whole word fits. A model that expects the word can.
"""

from collections.abc import Hashable, Iterator, Sequence
from typing import ClassVar

import torch
from torch import Tensor

from pplm.spec.attributes.bag import Bag
from pplm.steering.adaptive import config
from pplm.steering.adaptive.bag_guides import once_each
from pplm.steering.adaptive.bag_progress import BagProgress
from pplm.steering.adaptive.cue import Cue
from pplm.steering.adaptive.guide import Guide
from pplm.steering.base import Group, PlainPass
from pplm.steering.state import by_row, column


class CuedBag(Guide):
    """Follows the model as it would write after the keywords, with a small bonus that grows until one is used."""

    per_sequence: ClassVar[tuple[str, ...]] = ("cue", "progress", "runs_on", "may_run_on", "haste")
    runs_passes, order = True, 4

    def __init__(self, group: Group, bags: Sequence[Bag], amount: Tensor, toward: Sequence[bool]) -> None:
        super().__init__(group, bags, amount, toward)
        self.cue = Cue(group, [bag.words if own else () for bag, own in zip(bags, amount.tolist(), strict=True)])
        self.progress = BagProgress(bags, retries=True)
        lengths = (each.decoding.max_new_tokens for each in group.sequences)
        self.haste = column((max(1.0, config.CUED_USUAL_TOKENS / each) for each in lengths), amount.device)
        self.runs_on = by_row(bags, lambda bag: bag.forms.may_run_on)
        self.may_run_on, self.suffixes = torch.zeros_like(self.short), group.backbone.vocabulary.suffixes

    def prepare(self, steps: list[int]) -> Hashable:
        return self.cue.prepare(steps)

    def take(self, tokens: Tensor) -> Tensor:
        self.cue.feed(tokens)
        finished = self.progress.advance(tokens)
        self.may_run_on.copy_((finished & self.runs_on).any(1))
        return finished.any(1).float()

    def is_short(self, plain: PlainPass) -> Tensor:
        return self.progress.words_used() < self.amount * config.CUED_GOAL_WORDS

    def add_bias(self, plain: PlainPass, log_q: Tensor, logits: Tensor) -> None:
        weight = torch.where(self.short, config.CUE_WEIGHT, config.CUE_LATE_WEIGHT)
        self.cue.add_to(logits, log_q, weight * self.amount.clamp(max=1).sqrt())
        super().add_bias(plain, log_q, logits)

    def bonuses(self, plain: PlainPass) -> Iterator[tuple[Tensor, Tensor]]:
        waited = (plain.step * self.haste - config.CUED_PATIENCE_TOKENS) * (self.progress.words_used() == 0)
        overdue = (waited * config.CUED_OVERDUE_BONUS).clamp(0, config.MOST_OVERDUE_BONUS)
        opening = (config.CUED_BONUS * self.pressure * self.short)[:, None]
        sizes = torch.where(self.progress.begun(), config.CUED_FINISHING_BONUS, opening) + overdue[:, None]
        yield once_each(self.progress.wanted(), sizes)
        yield self.suffixes.expand(len(sizes), -1), -config.RUN_ON_PENALTY * self.may_run_on[:, None]
