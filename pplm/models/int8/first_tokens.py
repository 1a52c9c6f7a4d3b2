"""The tokens that open every text, as the model read them before its weights were rounded.

A text's first position carries activations a thousand times the usual size, which later layers cancel again. Rounding
spoils that, and every later token attends to the result (Sun et al., "Massive Activations", 2024).
"""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor


class Replacements(NamedTuple):
    """The first tokens among those of one pass."""

    rows: Tensor
    places: Tensor
    tables: Iterator[Tensor]  # each layer's keys and then its values, [first tokens, kv heads, size]
    hidden: Tensor

    def write(self, key: Tensor, value: Tensor) -> None:
        """Into the next layer's. [rows, kv heads, tokens, size]."""
        for new in (key, value):
            new[self.rows, :, self.places] = next(self.tables)

    def in_hidden(self, hidden: Tensor) -> Tensor:
        return hidden.index_put((self.rows, self.places), self.hidden)


class FirstTokens(NamedTuple):
    embeddings: Tensor  # [tokens, hidden]
    tables: list[Tensor]  # each layer's keys and then its values, [tokens, kv heads, size]
    hidden: Tensor

    def among(self, embeddings: Tensor, positions: Tensor, first_layer: int) -> Replacements | None:
        """embeddings: [rows, tokens, hidden]."""
        rows, places = torch.where(positions == 0)
        if not len(rows):
            return None
        found, tokens = torch.where((embeddings[rows, places][:, None] == self.embeddings).all(-1))
        tables = (table[tokens] for table in self.tables[2 * first_layer :])
        return Replacements(rows[found], places[found], tables, self.hidden[tokens])
