"""Prefill for contexts that begin alike: their trie goes through the model, so a shared token is read once."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from pplm.models.kv.attention import Pass

_CPU_BLOCK_NODES, _GPU_BLOCK_NODES = 64, 512


class Trie:
    """The contexts' tokens in depth-first order, in which node j is i or above it exactly if j ≤ i < ends[j]."""

    def __init__(self, contexts: Sequence[Sequence[int]]) -> None:
        self.tokens: list[int] = []
        self.positions: list[int] = []
        self.paths: list[list[int]] = [[] for _ in contexts]  # each context's nodes
        path: list[int] = []
        for at in sorted(range(len(contexts)), key=lambda at: tuple(contexts[at])):
            context, shared = contexts[at], 0
            while shared < min(len(path), len(context)) and self.tokens[path[shared]] == context[shared]:
                shared += 1
            self.paths[at] = path = [*path[:shared], *range(len(self.tokens), len(self.tokens) + len(context) - shared)]
            self.tokens += context[shared:]
            self.positions += range(shared, len(context))
        self.ends = [0] * len(self.tokens)
        for path in sorted(self.paths):
            for node in path:
                self.ends[node] = path[-1] + 1

    def nodes(self, device: torch.device) -> Tensor:
        """Each context's nodes, padded on the left with -1. [contexts, width]."""
        width = max(1, *map(len, self.paths))
        return torch.tensor([[-1] * (width - len(path)) + path for path in self.paths], device=device)


class _Block(NamedTuple):
    """Some consecutive nodes, and those that they attend to."""

    within_piece: slice
    positions: Tensor
    read: Tensor
    visible: Tensor  # [nodes, read]


class TriePrefill(Pass):
    """Attention of each node to itself and those above it, a piece at a time. It keeps all keys and values.

    Within a piece it takes a block of nodes at a time, so that time and memory go with what a node can see.
    """

    def __init__(self, trie: Trie, device: torch.device, dtype: torch.dtype, known: Sequence[Tensor] = ()) -> None:
        """known: the tables of the first nodes, which need no pass."""
        self.dtype = dtype
        self._ends = torch.tensor(trie.ends, device=device)
        self._positions = torch.tensor(trie.positions, device=device)
        self._first = known[0].shape[1] if known else 0
        # Each layer's keys and then its values, [kv heads, nodes, size].
        self.tables = [pad(table, (0, 0, 0, len(trie.ends) - self._first)) for table in known]

    def pieces(self, most: int) -> Iterator[slice]:
        """The nodes to run through the model next, in pieces of about one size."""
        count, block = len(self._ends) - self._first, _CPU_BLOCK_NODES if self._ends.is_cpu else _GPU_BLOCK_NODES
        size = math.ceil(count / math.ceil(count / most)) if count else 1
        for first in range(self._first, len(self._ends), size):
            self._piece, self._table = slice(first, min(first + size, len(self._ends))), 0
            self._blocks = [
                self._block(at, min(at + block, self._piece.stop)) for at in range(first, self._piece.stop, block)
            ]
            yield self._piece

    def _block(self, start: int, stop: int) -> _Block:
        nodes = torch.arange(stop, device=self._ends.device)
        # Whatever earlier node is above one of this block is also above its first.
        read, own = nodes[self._ends[:stop] > start], nodes[start:, None]
        within = slice(start - self._piece.start, stop - self._piece.start)
        return _Block(within, self._positions[start:stop], read, (read <= own) & (own < self._ends[read]))

    def __call__(self, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        for new in (key, value):
            if self._table == len(self.tables):
                self.tables.append(new.new_zeros(new.shape[1], len(self._ends), new.shape[3]))
            self.tables[self._table][:, self._piece] = new[0]
            self._table += 1
        return torch.cat([self._attend(block, query, scale) for block in self._blocks], 2)

    def _attend(self, block: _Block, query: Tensor, scale: float) -> Tensor:
        def distances() -> Tensor:
            return (block.positions[:, None] - self._positions[block.read])[None]

        keys, values = (table.index_select(1, block.read)[None] for table in self.tables[self._table - 2 : self._table])
        return self.variant.attend(query[:, :, block.within_piece], keys, values, scale, block.visible, distances)
