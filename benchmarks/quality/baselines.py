"""Cheap ways to steer that `adaptive` has to beat. Each stands in for it within the same decoder."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from pplm.attributes.head import Head
from pplm.backbones.protocol import Backbone, Cache
from pplm.engine.perturbation import Method, PlainPass
from pplm.engine.rows import Row

EARLY, LATE, GOAL_WORDS = 6.0, 2.0, 2
TELLING = (0.7, 2.0)


class FadingBonus(Method):
    """A bonus on the attribute's unused words, which falls once two have appeared. There is no second pass.

    A head's words get it as their effect on the head grows from 0.7 to 2 standard deviations, and the opposite words
    get it as a penalty. `strength` scales it.
    """

    def __init__(self, backbone: Backbone[Any], batch: Sequence[Row], members: Sequence[int], cache: Cache) -> None:
        super().__init__(backbone, batch, members)
        self.table = torch.zeros(len(batch), backbone.vocabulary_size, device=backbone.device)
        self.strength = self.table.new_tensor([row.steering.strength for row in batch])
        self.used = torch.zeros_like(self.strength)
        for member in members:
            (term,) = batch[member].terms
            if isinstance(term.model, Head):
                effect = backbone.vocabulary.effect(term.model.direction)
                size = ((effect.abs() - TELLING[0]) / (TELLING[1] - TELLING[0])).clamp(0, 1)
                self.table[member, backbone.vocabulary.tokens] = size * effect.sign()
            else:
                self.table[member, term.model.single_tokens] = 1

    def steer(self, plain: PlainPass) -> Tensor:
        rows = self.rows
        if plain.step:
            telling = self.table[rows, plain.tokens].clamp(min=0)
            self.used[rows] += telling
            self.table[rows, plain.tokens] -= telling
        bonus = torch.where(self.used[rows] < GOAL_WORDS, EARLY, LATE) * self.strength[rows]
        return (plain.log_probs + bonus[:, None] * self.table[rows]) / self.temperature[rows, None]

    def keep(self, live: Tensor) -> None:
        self.rows = self.rows[live[self.rows]]
