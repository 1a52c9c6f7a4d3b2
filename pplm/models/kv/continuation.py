"""Reading whole texts after a cache in one pass, through which a gradient reaches the cache."""

from collections.abc import Sequence

import torch
from torch import Tensor

from pplm.models.kv.attention import Pass


class Continuation(Pass):
    """Each text attends to its row of the tables, and to itself.

    The texts go through the model end to end as one row, so that only attention pays for padding.
    """

    def __init__(self, tables: Sequence[Tensor], past: Tensor, lengths: Sequence[int]) -> None:
        """tables: as a cache has them, with a row for each text. past: [rows], their slots in use."""
        self._tables = iter(tables)
        slots, steps = (torch.arange(each, device=past.device) for each in (tables[0].shape[2], max(lengths)))
        self._is_token = steps < past.new_tensor(lengths)[:, None]  # [rows, longest]
        self._tokens = self._is_token.flatten().cumsum(0) - 1  # the one at each of those places; padding repeats one
        own = past[:, None] + steps
        self.positions = own[self._is_token][None]
        self._distances = own[..., None] - torch.cat([slots.expand(len(past), -1), own], 1)[:, None]
        in_use = torch.cat([slots < past[:, None], self._is_token], 1)
        self._visible = (in_use[:, None] & (self._distances >= 0))[:, None]

    def __call__(self, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        keys, values = (torch.cat([next(self._tables), self._in_rows(each)], 2) for each in (key, value))
        output = self.variant.attend(self._in_rows(query), keys, values, scale, self._visible, lambda: self._distances)
        return output.transpose(1, 2)[self._is_token].transpose(0, 1)[None]

    def _in_rows(self, packed: Tensor) -> Tensor:
        """From [1, heads, tokens, size] to [rows, heads, longest, size]."""
        padded = packed[0].transpose(0, 1).index_select(0, self._tokens)
        return padded.view(*self._is_token.shape, *padded.shape[1:]).transpose(1, 2)
