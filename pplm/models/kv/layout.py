"""Which of a prefill's keys and values the rows of a cache share, and which each holds alone."""

from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

import torch
from torch import Tensor

from pplm.models.kv.cache import Levels
from pplm.models.kv.shared_prompts import Shared, Span, group_rows

_DEEPEST_FORK = 16  # of the contexts' trie, at which rows are still told apart


class Nodes(NamedTuple):
    """A prefill. Contexts that begin alike may begin with the same nodes."""

    tables: list[Tensor]  # each layer's keys and then its values, [kv heads, nodes, size]
    paths: list[list[int]]  # each context's nodes
    sums: Tensor  # [contexts, hidden], of each one's hidden states


def common_length(sequences: Sequence[Sequence[int]]) -> int:
    """How many items all of them begin with."""
    first, last = min(map(tuple, sequences)), max(map(tuple, sequences))
    return next((at for at, (one, other) in enumerate(zip(first, last, strict=False)) if one != other), len(first))


def shared_ends(paths: Sequence[Sequence[int]], start: int) -> tuple[int, list[int]]:
    """The most slots that grouping the rows can save after `start`, and where each one's shared span then ends."""

    def best(rows: list[int], depth: int) -> tuple[int, dict[int, int]]:
        end = common_length([paths[rows[0]], paths[rows[-1]]])
        together = (len(rows) - 1) * (end - start), dict.fromkeys(rows, end)
        if len(paths[rows[-1]]) == end or depth == _DEEPEST_FORK:
            return together
        forks = [best(list(own), depth + 1) for _, own in groupby(rows, lambda row: paths[row][end : end + 1])]
        apart = sum(saved for saved, _ in forks), {row: at for _, ends in forks for row, at in ends.items()}
        return max(apart, together, key=lambda choice: choice[0])

    saved, ends = best(sorted(range(len(paths)), key=lambda row: list(paths[row])), 0)
    return saved, [ends[row] for row in range(len(paths))]


def laid_out(
    tables: list[Tensor], paths: list[list[int]], spans: list[Span], prefix: Shared | None, new_slots: int
) -> tuple[list[Tensor], Levels]:
    """A cache's own tables and its levels. spans: what each row shares after the prefix. It empties `tables`."""
    grouping, by_span = group_rows(spans), dict(zip(spans, paths, strict=True))
    shared = _index([by_span[span][span.start : len(span.tokens)] for span in grouping.spans], tables[0].device)
    own = _index([path[len(span.tokens) :] for path, span in zip(paths, spans, strict=True)], tables[0].device)
    of_groups, of_rows = [], []
    while tables:
        table = tables.pop(0)
        of_groups += [_gathered(table, shared, 0)] if any(spans) else []
        of_rows.append(_gathered(table, own, new_slots))
    return of_rows, (prefix, Shared(of_groups, *grouping) if of_groups else None)


def _index(paths: list[list[int]], device: torch.device) -> Tensor:
    width = max(map(len, paths))
    return torch.tensor([path + [0] * (width - len(path)) for path in paths], dtype=torch.long, device=device)


def _gathered(table: Tensor, nodes: Tensor, new_slots: int) -> Tensor:
    (rows, width), (heads, _, size) = nodes.shape, table.shape
    gathered = table.new_zeros(rows, heads, width + new_slots, size)
    gathered[:, :, :width] = table.index_select(1, nodes.flatten()).view(heads, rows, width, size).transpose(0, 1)
    return gathered
