"""A preallocated key/value cache, and its gradient in factored form."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor


@dataclass
class KVCache:
    """Rows are padded on the left, so all of them write their next token to the same slot."""

    # Always float32: a step is often smaller than a half-precision key's last bit.
    keys: list[Tensor]  # for each layer, [rows, kv heads, capacity, head size]
    values: list[Tensor]
    padding: Tensor  # [rows]
    length: int  # slots in use
    primed: Tensor  # [rows], slots that come before the text's and take up none of its positions

    def select(self, rows: Tensor) -> Self:
        def pick(stored: Tensor) -> Tensor:
            picked = stored.new_empty(len(rows), *stored.shape[1:])
            picked[:, :, : self.length] = stored[rows, :, : self.length]
            return picked

        keys, values = list(map(pick, self.keys)), list(map(pick, self.values))
        return type(self)(keys, values, self.padding[rows], self.length, self.primed[rows])

    def after(self, primer: Self, counts: Tensor) -> Self:
        """A copy in which each row follows the last `counts` slots of the same row of `primer`."""
        added = primer.length
        slots = torch.arange(added, device=counts.device)
        # Each row's primer ends where its text begins, so that padding stays all on the left.
        targets = (self.padding[:, None] + slots)[:, None, :, None]

        def join(first: Tensor, second: Tensor) -> Tensor:
            joined = second.new_zeros(*second.shape[:2], added + second.shape[2], second.shape[3])
            joined[:, :, added : added + self.length] = second[:, :, : self.length]
            return joined.scatter_(2, targets.expand_as(first), first)

        keys, values = list(map(join, primer.keys, self.keys)), list(map(join, primer.values, self.values))
        return type(self)(keys, values, self.padding + added - counts, added + self.length, self.primed + counts)

    def write(self, layer: int, key: Tensor, value: Tensor) -> None:
        """Into the next slot. key, value: [rows, kv heads, 1, head size]."""
        self.keys[layer][:, :, self.length] = key[:, :, 0]
        self.values[layer][:, :, self.length] = value[:, :, 0]

    def positions(self) -> Tensor:
        return torch.arange(self.length, device=self.padding.device) - self.padding[:, None]


@dataclass(frozen=True)
class OuterProduct:
    """The gradient of one layer's keys, or of its values.

    One query attends to the cache, so each head's gradient is an outer product, or a sum of one for each query
    head in its group. Keeping the two factors avoids a second tensor the size of the cache.
    """

    target: Tensor  # [rows, kv heads, slots, head size], a view of the cache
    over_slots: Tensor  # [rows, kv heads, group, slots]
    over_features: Tensor  # [rows, kv heads, group, head size]

    def squared_norm(self) -> Tensor:
        # ‖AᵀB‖² = Σ (AAᵀ ⊙ BBᵀ)
        slots, features = self.over_slots, self.over_features
        return ((slots @ slots.mT) * (features @ features.mT)).sum((1, 2, 3))

    def descend(self, rate: Tensor) -> None:
        slots = self.over_slots * -rate[:, None, None, None]
        for member in range(slots.shape[2]):
            self.target.addcmul_(slots[:, :, member, :, None], self.over_features[:, :, member, None, :])


@dataclass(frozen=True)
class KVGradient:
    layers: list[tuple[OuterProduct, OuterProduct]]

    def norms(self) -> Tensor:
        squares = torch.stack([keys.squared_norm() + values.squared_norm() for keys, values in self.layers])
        return squares.clamp(min=0).sqrt()

    def descend(self, rates: Tensor) -> None:
        for (keys, values), rate in zip(self.layers, rates, strict=True):
            keys.descend(rate)
            values.descend(rate)
