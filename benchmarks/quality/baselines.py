"""Cheap ways to steer that `adaptive` has to beat. Each stands in for it within the same decoder."""

import torch
from torch import Tensor

from pplm.steering.base import Group, Method, PlainPass
from pplm.steering.head.model import Head

EARLY, LATE, GOAL_WORDS = 6.0, 2.0, 2
TELLING = (0.7, 2.0)


class FadingBonus(Method):
    """A bonus on the attribute's unused words, which falls once two have appeared. There is no second pass.

    A head's words get it as their effect on the head grows from 0.7 to 2 standard deviations, and the opposite words
    get it as a penalty. `strength` scales it.
    """

    per_sequence = ("table", "strength", "used")

    def __init__(self, group: Group) -> None:
        super().__init__(group)
        backbone, rows = group.backbone, group.sequences
        self.table = torch.zeros(len(rows), backbone.vocabulary_size, device=backbone.device)
        self.strength = self.table.new_tensor([row.steering.strength for row in rows])
        self.used = torch.zeros_like(self.strength)
        for member, row in enumerate(rows):
            (term,) = row.terms
            if isinstance(term.model, Head):
                effect = backbone.vocabulary.effect(term.model.direction)
                size = ((effect.abs() - TELLING[0]) / (TELLING[1] - TELLING[0])).clamp(0, 1)
                self.table[member, backbone.vocabulary.tokens] = size * effect.sign()
            else:
                self.table[member, term.model.target_tokens()] = 1

    def observe(self, plain: PlainPass, is_new: bool) -> None:
        if is_new:
            telling = self.table.gather(1, plain.tokens[:, None]).clamp(min=0)
            self.used += telling[:, 0]
            self.table.scatter_add_(1, plain.tokens[:, None], -telling)

    def process(self, plain: PlainPass, logits: Tensor) -> Tensor:
        bonus = torch.where(self.used < GOAL_WORDS, EARLY, LATE) * self.strength
        return logits + bonus[:, None] * self.table
