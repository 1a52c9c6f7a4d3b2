"""The gradient of a key/value cache, in factored form."""

from dataclasses import dataclass

import torch
from torch import Tensor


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
        return (_gram(self.over_slots) * _gram(self.over_features)).sum((1, 2, 3))

    def descend(self, rate: Tensor) -> None:
        slots = self.over_slots * rate[:, None, None, None]
        for member in range(slots.shape[2]):
            self.target.addcmul_(slots[:, :, member, :, None], self.over_features[:, :, member, None, :], value=-1)


def _gram(factor: Tensor) -> Tensor:
    """AAᵀ of each matrix. Not by a batched product, which is slow on matrices this small."""
    return (factor[..., None, :] * factor[..., None, :, :]).sum(-1)


@dataclass(frozen=True)
class KVGradient:
    layers: list[tuple[OuterProduct, OuterProduct]]

    def norms(self) -> Tensor:
        squares = torch.stack([keys.squared_norm() + values.squared_norm() for keys, values in self.layers], 1)
        return squares.clamp(min=0).sqrt()

    def descend(self, rates: Tensor) -> None:
        for (keys, values), rate in zip(self.layers, rates.unbind(1), strict=True):
            keys.descend(rate)
            values.descend(rate)
