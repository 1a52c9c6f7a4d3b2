"""The keys and values of prompts that several rows of a batch continue, stored and read once for all of them."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor


class Seating(NamedTuple):
    """Rows in groups of equal size, each of one prompt, so that a single batched product serves every row."""

    size: int
    prompts: list[int]  # each group's
    groups: list[int]  # each row's
    seats: list[int]  # each row's, within its group


def seating(prompts: Sequence[int]) -> Seating:
    """prompts: each row's. A popular prompt gets several groups, so at most half of all seats stay empty."""
    size = math.ceil(len(prompts) / len(set(prompts)))
    seen: Counter[int] = Counter()
    numbers: dict[tuple[int, int], int] = {}
    groups, seats = [], []
    for prompt in prompts:
        copy, seat = divmod(seen[prompt], size)
        seen[prompt] += 1
        groups.append(numbers.setdefault((prompt, copy), len(numbers)))
        seats.append(seat)
    return Seating(size, [prompt for prompt, _ in numbers], groups, seats)


@dataclass
class SharedPrompts:
    keys: list[Tensor]  # for each layer, [groups, kv heads, slots, head size]
    values: list[Tensor]
    size: int
    groups: Tensor  # [rows]
    seats: Tensor  # [rows]

    def product(self, of_rows: Tensor, of_groups: Tensor) -> Tensor:
        """Each row's matrix times its group's. of_rows: [rows, kv heads, n, i]; of_groups: [groups, kv heads, i, j]."""
        seated = of_rows.new_zeros(*of_groups.shape[:2], self.size, *of_rows.shape[2:])
        seated[self.groups, :, self.seats] = of_rows
        products: Tensor = (seated.flatten(2, 3) @ of_groups).unflatten(2, (self.size, -1))
        return products[self.groups, :, self.seats]
