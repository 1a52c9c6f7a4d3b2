"""Each row's perturbation of the keys and values that it shares, kept as the factors of its gradient steps.

A step adds one outer product for each query head of a group. A text takes few steps, so the factors are far smaller
than a copy of a long prompt would be, and the prompt is still attended to in one product. It is for a CPU.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from pplm.models.int8 import kernels
from pplm.models.kv import slots

_STEPS_AT_A_TIME = 4  # for which its tensors grow


@dataclass
class LowRank:
    """ΔH = over_slotsᵀ · over_features, for each layer's keys and then its values."""

    over_slots: list[Tensor]  # [rows, kv heads, capacity, shared slots]
    over_features: list[Tensor]  # [rows, kv heads, capacity, size]
    rank: Tensor  # [rows], outer products so far
    group: int  # the most that a step adds
    reach: int  # outer products that any row may have after its next step

    @classmethod
    def zero(cls, like: Sequence[Tensor], rows: int, shared_slots: int, group: int) -> Self:
        """like: tensors with the heads and sizes of the keys and values."""
        reach = _STEPS_AT_A_TIME * group
        over_slots = [each.new_zeros(rows, each.shape[1], reach, shared_slots) for each in like]
        over_features = [each.new_zeros(rows, each.shape[1], reach, each.shape[3]) for each in like]
        return cls(over_slots, over_features, like[0].new_zeros(rows, dtype=torch.long), group, reach)

    @property
    def is_dearer_than_a_copy(self) -> bool:
        """Whether it is twice as large. A copy is also written to at each step."""
        shared, size = self.over_slots[0].shape[3], self.over_features[0].shape[3]
        return self.reach * (shared + size) > 2 * shared * size

    def expect_a_step(self) -> None:
        needed = max(self.rank.tolist(), default=0) + self.group
        self.reach = needed + -needed % (_STEPS_AT_A_TIME * self.group)
        for tensors in (self.over_slots, self.over_features):
            for at, tensor in enumerate(tensors):
                if tensor.shape[2] < self.reach:
                    tensors[at] = pad(tensor, (0, 0, 0, self.reach + _STEPS_AT_A_TIME * self.group - tensor.shape[2]))

    def factors(self, table: int) -> tuple[Tensor, Tensor]:
        return self.over_slots[table][:, :, : self.reach], self.over_features[table][:, :, : self.reach]

    def add_product(self, sums: Tensor, vectors: Tensor, table: int, rows: Tensor, *, over_slots: bool) -> Tensor:
        """Add these rows' vectors times their ΔH. over_slots: whether the vectors are, or else the sums."""
        first, second = (self.over_slots[table], self.over_features[table])[:: 1 if over_slots else -1]
        kernels.follow_torchs_threads()
        kernels.add_low_rank(*(each.numpy() for each in (vectors.contiguous(), first, second, self.rank, rows, sums)))
        return sums

    def add(self, steps: dict[int, tuple[Tensor, Tensor]], rows: Tensor, is_stepping: Tensor) -> None:
        """Add each table's outer products to these rows. Those of a row that is not stepping must be 0."""
        places = self.rank[rows, None] + torch.arange(self.group, device=rows.device)
        for table, factors in steps.items():
            for tensors, factor in zip((self.over_slots, self.over_features), factors, strict=True):
                tensors[table][rows[:, None], :, places[:, : factor.shape[2]]] = factor.transpose(1, 2)
        self.rank.index_add_(0, rows, self.group * is_stepping)

    def keep(self, rows: Sequence[int]) -> None:
        self.over_slots = slots.kept(self.over_slots, rows, self.reach)
        self.over_features = slots.kept(self.over_features, rows, self.reach)
        self.rank = self.rank[self.rank.new_tensor(rows)]

    def respaced(self, old: list[int], new: list[int]) -> Self:
        """The same, once the levels of shared slots have other widths."""
        if old == new:
            return self

        def spaced(tensor: Tensor) -> Tensor:
            parts = zip(tensor.split(old, 3), new, strict=True)
            return torch.cat([pad(part, (0, width - part.shape[3])) for part, width in parts], 3)

        return replace(self, over_slots=list(map(spaced, self.over_slots)))

    def joined(self, other: Self) -> Self:
        return replace(
            self,
            over_slots=list(map(slots.joined, self.over_slots, other.over_slots)),
            over_features=list(map(slots.joined, self.over_features, other.over_features)),
            rank=torch.cat([self.rank, other.rank]),
            reach=max(self.reach, other.reach),
        )
