"""Keys and values that several rows of a batch have in common, stored once and attended to in one product.

This is Hydragen (Juravsky et al., 2024).
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
from torch import Tensor

from pplm.models.kv.low_rank import LowRank
from pplm.models.kv.slots import concatenated


@dataclass(frozen=True)
class Span:
    """Some consecutive tokens of a context: those of `tokens` from `start` on."""

    start: int = 0
    tokens: tuple[int, ...] = ()

    def __len__(self) -> int:
        return len(self.tokens) - self.start


class RowGroups(NamedTuple):
    spans: list[Span]  # each group's
    groups: list[int]  # each row's


def group_rows(spans: Sequence[Span]) -> RowGroups:
    """Group the rows by their spans. A popular one gets several groups, so at most half of all seats are empty."""
    size = math.ceil(len(spans) / len(set(spans)))
    seen: Counter[Span] = Counter()
    numbers: dict[tuple[Span, int], int] = {}
    groups = []
    for span in spans:
        groups.append(numbers.setdefault((span, seen[span] // size), len(numbers)))
        seen[span] += 1
    return RowGroups([span for span, _ in numbers], groups)


class Shared:
    """A span for each row, which it shares with its group. It never changes, so caches can share it too."""

    def __init__(self, tables: list[Tensor], spans: list[Span], groups: list[int]) -> None:
        """tables: each layer's keys and then its values, [groups, kv heads, slots, size], padded on the right."""
        self.tables, self._spans, self._groups, self.slots = tables, spans, groups, tables[0].shape[2]
        seen: Counter[int] = Counter()
        seats = []
        for group in groups:
            seats.append(seen[group])
            seen[group] += 1
        self._size = max(seats, default=0) + 1  # all groups have as many seats, so one batched product serves them
        columns = [groups, seats, [len(spans[group]) for group in groups]]
        self.groups, self._seats, self.lengths = torch.tensor(columns, dtype=torch.long, device=tables[0].device)

    def spans(self) -> list[Span]:
        """Each row's."""
        return [self._spans[group] for group in self._groups]

    def of_rows(self, rows: Sequence[int], first_layer: int = 0) -> Self:
        return type(self)(self.tables[2 * first_layer :], self._spans, [self._groups[row] for row in rows])

    @classmethod
    def joined(cls, parts: Sequence[tuple[Self | None, int]]) -> Self | None:
        """The rows of each part, which comes with their number. None if no row has a token to share."""
        spans = [span for part, rows in parts for span in (part.spans() if part else [Span()] * rows)]
        if not any(spans):
            return None
        grouping, sources = group_rows(spans), [part for part, _ in parts if part]
        if sources[0]._spans == grouping.spans:
            return cls(sources[0].tables, *grouping)
        places = {span: at for at, span in enumerate(span for part in sources for span in part._spans)}
        # An empty span reads none of its table's slots, so any will do.
        chosen, slots = (
            sources[0].groups.new_tensor([places.get(span, 0) for span in grouping.spans]),
            max(map(len, spans)),
        )
        layers = zip(*(part.tables for part in sources), strict=True)
        return cls([concatenated(tables, 2, slots).index_select(0, chosen) for tables in layers], *grouping)

    def seating(self, heads: int) -> tuple[Tensor, Tensor]:
        """The head of a row that each seat holds, and the seat of each. An empty seat holds any."""
        own = self.groups[:, None] * heads + torch.arange(heads, device=self.groups.device)
        seats = (own * self._size + self._seats[:, None]).flatten()
        held = seats.new_zeros(len(self._spans) * heads * self._size)
        return held.index_copy_(0, seats, torch.arange(len(seats), device=seats.device)), seats


class SharedSlots:
    """Products with the slots that some of a cache's rows share, as those rows have perturbed them."""

    def __init__(self, levels: Sequence[Shared], perturbation: LowRank | None, rows: Tensor) -> None:
        """levels: of these rows."""
        self._perturbation, self._rows = perturbation, rows
        heads = {table.shape[1] for level in levels for table in level.tables}
        self._levels = [(level, {each: level.seating(each) for each in heads}) for level in levels]

    def dots(self, vectors: Tensor, table: int) -> Tensor:
        """Each vector's dot product with each of its row's slots."""
        heads, change = vectors.shape[1], self._perturbation
        of_levels = [_product(vectors, level.tables[table].mT, seating[heads]) for level, seating in self._levels]
        dots = torch.cat(of_levels, -1) if len(of_levels) > 1 else of_levels[0]
        return change.add_product(dots, vectors, table, self._rows, over_slots=False) if change else dots

    def blend(self, weights: Tensor, table: int) -> Tensor:
        """Weighted sums of each row's slots."""
        parts = zip(weights.split([level.slots for level, _ in self._levels], -1), self._levels, strict=True)
        first, *more = (_product(own, level.tables[table], seating[own.shape[1]]) for own, (level, seating) in parts)
        sums, change = sum(more, first), self._perturbation
        return change.add_product(sums, weights, table, self._rows, over_slots=True) if change else sums


def _product(of_rows: Tensor, of_groups: Tensor, seating: tuple[Tensor, Tensor]) -> Tensor:
    """Each row's matrix times its group's. of_rows: [rows, kv heads, n, i]; of_groups: [groups, kv heads, i, j]."""
    (held, seats), shape = seating, of_rows.shape
    grouped = of_rows.reshape(shape[0] * shape[1], -1).index_select(0, held).view(*of_groups.shape[:2], -1, shape[3])
    return (grouped @ of_groups).view(len(held), -1).index_select(0, seats).view(*shape[:3], -1)
