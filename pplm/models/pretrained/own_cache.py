"""Rows on a model's own cache. Such a cache has one length, so rows of other lengths or times lie in other parts."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor


@dataclass
class Part:
    """Rows that go through the model together."""

    tokens: Tensor  # [rows, slots], padded on the left
    present: Tensor  # [rows, slots], 0 for padding
    state: dict[str, Any]  # the model's cache, under the name that it has for it. Empty until a pass has made one.

    def keep(self, rows: list[int]) -> None:
        if rows != list(range(len(self.tokens))):
            index = self.tokens.new_tensor(rows)
            self.tokens, self.present = self.tokens[index], self.present[index]
            for cache in self.state.values():
                cache.reorder_cache(index)


@dataclass
class OwnCache:
    places: list[tuple[int, int]]  # each row's part, and its row in that
    parts: list[Part]
    mid_hidden: Tensor  # [rows, 0], since no pass starts in the middle
    most_rows: int = 0

    def select(self, rows: Tensor) -> Self:
        chosen = rows.tolist()
        used = {self.places[row][0] for row in chosen}
        copy = replace(self, parts=[deepcopy(part) if at in used else part for at, part in enumerate(self.parts)])
        copy.keep(chosen)
        return copy

    def keep(self, rows: Sequence[int]) -> None:
        kept: dict[int, list[int]] = {}
        places = []
        for part, row in (self.places[row] for row in rows):
            places.append((part, len(kept.setdefault(part, []))))
            kept[part].append(row)
        numbers = {part: at for at, part in enumerate(kept)}
        for part, own in kept.items():
            self.parts[part].keep(own)
        self.places, self.parts = [(numbers[part], row) for part, row in places], [self.parts[part] for part in kept]
        self.mid_hidden = self.mid_hidden.new_zeros(len(rows), 0)

    def joined(self, other: Self) -> Self:
        places = self.places + [(len(self.parts) + part, row) for part, row in other.places]
        mid_hidden = torch.cat([self.mid_hidden, other.mid_hidden])
        return replace(self, places=places, parts=self.parts + other.parts, mid_hidden=mid_hidden)

    def reorder(self, rows: Tensor) -> None:
        self.keep(rows.tolist())

    def expect(self, tokens: int) -> None:
        """The model's cache grows by itself."""

    def positions(self) -> Tensor:
        raise NotImplementedError("Only a gradient needs them.")

    def perturbed(self, deltas: Tensor) -> Self:
        raise NotImplementedError("No gradient reaches this cache.")

    def spread(self) -> Tensor:
        raise NotImplementedError("Only a gradient needs it.")

    def in_part_order(self) -> list[int]:
        """The rows, as the parts hold them one after another."""
        return sorted(range(len(self.places)), key=self.places.__getitem__)


def held_bytes(value: Any) -> int:
    """The size of the tensors in a model's cache, whatever its layout."""
    if isinstance(value, Tensor):
        return value.nbytes
    if isinstance(value, dict | list | tuple):
        return sum(map(held_bytes, value.values() if isinstance(value, dict) else value))
    return held_bytes(vars(value)) if "cache" in type(value).__module__ or hasattr(value, "reorder_cache") else 0
