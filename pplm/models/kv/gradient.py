"""The gradient of a key/value cache, in factored form."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pplm.models.int8.kernels import add_outer_products, squared_norms
from pplm.models.kv.cache import KVCache


class OuterProduct(NamedTuple):
    """The gradient of one layer's keys, or of its values.

    One query attends to the cache, so each head's gradient is an outer product, or a sum of one for each query
    head in its group. Keeping the two factors avoids a second tensor the size of the cache.
    """

    over_slots: Tensor  # [rows, kv heads, group, slots]
    over_features: Tensor  # [rows, kv heads, group, head size]

    def squared_norm(self) -> Tensor:
        # ‖AᵀB‖² = Σ (AAᵀ ⊙ BBᵀ)
        return (_gram(self.over_slots) * _gram(self.over_features)).sum((1, 2, 3))


def _gram(factor: Tensor) -> Tensor:
    """AAᵀ of each matrix. A batched product is slow on single vectors."""
    return factor @ factor.mT if factor.shape[2] > 1 else (factor * factor).sum(-1, keepdim=True)


@dataclass(frozen=True)
class KVGradient:
    cache: KVCache
    tables: dict[int, OuterProduct]  # in order
    rows: Tensor | None = None  # that the factors are of, if the fused path has left out those with no gradient

    def norms(self) -> Tensor:
        if self.rows is None:
            squares = torch.stack([each.squared_norm() for each in self.tables.values()], 1)
        else:
            squares = torch.zeros(len(self.cache.length), len(self.tables))
            own = [squared_norms(slots.numpy(), features.numpy()) for slots, features in self.tables.values()]
            squares[self.rows] = torch.from_numpy(np.stack(own, 1))
        return (squares[:, 0::2] + squares[:, 1::2]).clamp(min=0).sqrt()

    def descend(self, rates: Tensor) -> None:
        cache, shared, steps = self.cache, self.cache.shared_slots, {}
        rows = torch.arange(len(rates), device=rates.device) if self.rows is None else self.rows
        rates = rates[rows]
        of_tables = (-rates).T[:, None, :, None, None, None].expand(-1, 2, -1, -1, -1, -1).flatten(0, 1)
        for (table, (over_slots, over_features)), rate in zip(self.tables.items(), of_tables, strict=True):
            over_slots, own = over_slots * rate, cache.tables[table]
            if self.rows is not None:
                add_outer_products(over_slots.numpy(), shared, over_features.numpy(), rows.numpy(), own.numpy())
            elif over_slots.shape[2] > 1:
                own[:, :, : cache.reach].add_(over_slots[..., shared:].mT @ over_features)
            else:
                own[:, :, : cache.reach].addcmul_(over_slots[..., shared:].mT, over_features)
            steps[table] = over_slots[..., :shared], over_features
        if cache.perturbation:
            cache.perturbation.add(steps, rows, (rates != 0).any(1))
