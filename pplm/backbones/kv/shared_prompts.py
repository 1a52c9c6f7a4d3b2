"""The keys and values of what several rows of a batch begin with, stored and read once for all of them."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor


class RowGroups(NamedTuple):
    """Rows in groups of equal size, each of one prompt, so that a single batched product serves every row."""

    size: int
    prompts: list[int]  # each group's
    groups: list[int]  # each row's
    offsets: list[int]  # each row's, within its group


def group_rows(prompts: Sequence[int]) -> RowGroups:
    """Group the rows by their `prompts`. A popular one gets several groups, so at most half of all places are empty."""
    size = math.ceil(len(prompts) / len(set(prompts)))
    seen: Counter[int] = Counter()
    numbers: dict[tuple[int, int], int] = {}
    groups, offsets = [], []
    for prompt in prompts:
        copy, offset = divmod(seen[prompt], size)
        seen[prompt] += 1
        groups.append(numbers.setdefault((prompt, copy), len(numbers)))
        offsets.append(offset)
    return RowGroups(size, [prompt for prompt, _ in numbers], groups, offsets)


@dataclass
class SharedPrompts:
    """Whole prompts, each continued by a group of rows."""

    keys: list[Tensor]  # for each layer, [groups, kv heads, slots, head size]
    values: list[Tensor]
    size: int
    groups: Tensor  # [rows]
    offsets: Tensor  # [rows]

    def product(self, of_rows: Tensor, of_groups: Tensor) -> Tensor:
        """Each row's matrix times its group's. of_rows: [rows, kv heads, n, i]; of_groups: [groups, kv heads, i, j]."""
        grouped = of_rows.new_zeros(*of_groups.shape[:2], self.size, *of_rows.shape[2:])
        grouped[self.groups, :, self.offsets] = of_rows
        products: Tensor = (grouped.flatten(2, 3) @ of_groups).unflatten(2, (self.size, -1))
        return products[self.groups, :, self.offsets]


@dataclass(frozen=True)
class SharedPrefix:
    """The beginning of every row."""

    keys: list[Tensor]  # for each layer, [kv heads, tokens, head size]
    values: list[Tensor]

    @staticmethod
    def product(of_rows: Tensor, shared: Tensor) -> Tensor:
        """Each row's matrix times the shared one. of_rows: [rows, kv heads, n, i]; shared: [kv heads, i, j]."""
        products: Tensor = (of_rows.transpose(0, 1).flatten(1, 2) @ shared).unflatten(1, (len(of_rows), -1))
        return products.transpose(0, 1)
