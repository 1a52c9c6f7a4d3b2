"""Attention over our own cache, plugged into stock models through transformers' AttentionInterface.

A pass object travels through the model as a keyword argument, and each layer calls it in turn with
query [rows, heads, tokens, head size] and key, value [rows, kv heads, tokens, head size].
"""

from abc import ABC, abstractmethod
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag
from transformers import AttentionInterface

from pplm.models.int8.first_tokens import Replacements
from pplm.models.kv.cache import KVCache
from pplm.models.kv.variants import PLAIN, Variant

IMPLEMENTATION = "pplm"


class Pass(ABC):
    """The attention of one run through the model."""

    mid_hidden: Tensor  # what enters the upper half of the layers
    resumes = False  # whether `mid_hidden` is given, so that the lower half does not run
    variant: Variant = PLAIN  # of the layer that is calling
    replacements: Replacements | None = None
    dtype = torch.float32  # that it is handed its inputs in

    @abstractmethod
    def __call__(self, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor: ...


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _attention(
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    *,
    pplm_pass: Pass,
    scaling: float | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    scale = query.shape[-1] ** -0.5 if scaling is None else scaling
    pplm_pass.variant = vars(module).get("pplm_variant", PLAIN)
    if pplm_pass.replacements:
        key, value = key.clone(), value.clone()
        pplm_pass.replacements.write(key, value)
    dtype = pplm_pass.dtype
    output = pplm_pass(query.to(dtype), key.to(dtype), value.to(dtype), scale)
    return output.to(query.dtype).transpose(1, 2), None


AttentionInterface.register(IMPLEMENTATION, _attention)


class Prefill(Pass):
    """Attention within whole contexts, which keeps each layer's keys and values."""

    def __init__(self, visible: Tensor, dtype: torch.dtype = torch.float32) -> None:
        self.dtype = dtype
        self.visible = visible  # [rows, 1, from, to]
        self.tables: list[Tensor] = []  # each layer's keys and then its values
        self.group = 1  # the most query heads that share a key head

    def __call__(self, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        self.tables += key, value
        self.group = max(self.group, query.shape[1] // key.shape[1])
        return self.variant.attend(query, key, value, scale, self.visible, self._distances)

    def _distances(self) -> Tensor:
        slots = torch.arange(self.visible.shape[-1], device=self.visible.device)
        return (slots[:, None] - slots)[None]


class CachedPass(Pass):
    """Attention to a cache. Query heads that share a key head lie side by side: [rows, kv heads, queries, size].

    A table is given by its number: twice its layer's for keys, and one more for values.
    """

    def __init__(self, cache: KVCache, new_slots: int) -> None:
        self.cache = cache
        self.layer = 0  # of the cache
        self.bias = torch.where(cache.in_use(new_slots), 0, -torch.inf)[:, None, None, :]
        self.shared_slots = cache.shared_slots
        self.shared = cache.shared_by() if cache.shared else None
        self._indexes: dict[tuple[int, int], Tensor] = {}

    def scores(self, queries: Tensor) -> Tensor:
        return self.dots(queries, 2 * self.layer) + self.bias

    def softmax(self, scores: Tensor, ahead: int = 0) -> Tensor:
        """The weights of `scores`, which may go on past the cache to so many new tokens."""
        return self.variant.softmax(scores, lambda: self._distances(ahead))

    def _distances(self, ahead: int) -> Tensor:
        queries = self.cache.lengths()[:, None] + torch.arange(max(1, ahead), device=self.bias.device)
        return queries[..., None] - torch.cat([self.cache.positions(), queries[:, :ahead]], 1)[:, None]

    def dots(self, vectors: Tensor, table: int) -> Tensor:
        """Each vector's dot product with each of its row's slots."""
        own = self.cache.tables[table][:, :, : self.cache.reach].float()
        dots = vectors @ own.mT if vectors.shape[2] > 1 else (own @ vectors.mT).mT
        return torch.cat([self.shared.dots(vectors, table), dots], -1) if self.shared else dots

    def blend(self, weights: Tensor, table: int) -> Tensor:
        """Weighted sums of each row's slots."""
        sums = self._blend_own(weights[..., self.shared_slots :], self.cache.tables[table])
        return sums + self.shared.blend(weights[..., : self.shared_slots], table) if self.shared else sums

    def _blend_own(self, weights: Tensor, stored: Tensor) -> Tensor:
        """For one query, a CPU's embedding_bag is twice as fast as a product."""
        if weights.shape[2] > 1 or not stored.is_cpu or weights.requires_grad or stored.itemsize < 4:
            return weights @ stored[:, :, : self.cache.reach].float()
        rows, heads, capacity, size = stored.shape
        if (heads, capacity) not in self._indexes:
            every = torch.arange(rows * heads * capacity, device=stored.device).view(-1, capacity)
            self._indexes[heads, capacity] = every[:, : self.cache.reach].contiguous()
        sums = embedding_bag(
            self._indexes[heads, capacity], stored.view(-1, size), mode="sum", per_sample_weights=weights.flatten(0, 2)
        )
        return sums.view(rows, heads, 1, size)


class LookAhead(CachedPass):
    """New tokens attend to the cache and, as `among_new` says, to each other. The cache does not change."""

    def __init__(self, cache: KVCache, among_new: Tensor) -> None:
        super().__init__(cache, 0)
        self._hidden = ~among_new  # [from, to]

    def __call__(self, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        grouped = (query * scale).unflatten(1, (key.shape[1], -1))  # [rows, kv heads, group, tokens, head size]
        queries = grouped.flatten(2, 3)
        old = self.scores(queries)
        new = (queries @ key.mT).masked_fill(self._hidden.repeat(grouped.shape[2], 1), -torch.inf)
        weights = self.softmax(torch.cat([old, new], -1), new.shape[-1])
        on_old, on_new = weights.split([old.shape[-1], new.shape[-1]], -1)
        output: Tensor = self.blend(on_old, 2 * self.layer + 1) + on_new @ value
        self.layer += 1
        return output.reshape(*query.shape[:3], -1)


class Step(CachedPass):
    """One new token is written into the first free slot, and attends to the cache with itself in it."""

    def __init__(self, cache: KVCache) -> None:
        super().__init__(cache, 1)
        self._free: dict[tuple[int, int], Tensor] = {}

    def __call__(self, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        rows, heads, _, size = query.shape
        output = self.attend((query if scale == 1 else query * scale).reshape(rows, key.shape[1], -1, size), key, value)
        self.layer += 1
        return output.reshape(rows, heads, 1, -1)

    def attend(self, queries: Tensor, key: Tensor, value: Tensor) -> Tensor:
        return self.blend(self.weights(queries, key, value), 2 * self.layer + 1)

    def weights(self, queries: Tensor, key: Tensor, value: Tensor) -> Tensor:
        self._write(key, 2 * self.layer)
        self._write(value, 2 * self.layer + 1)
        return self.softmax(self.scores(queries))

    def _write(self, new: Tensor, table: int) -> Tensor:
        """Returns the slots that attention reads."""
        stored = self.cache.tables[table]
        rows, heads, capacity, size = stored.shape
        if (heads, capacity) not in self._free:
            firsts = torch.arange(0, rows * heads * capacity, capacity, device=stored.device).view(rows, heads)
            self._free[heads, capacity] = (firsts + self.cache.length[:, None]).flatten()
        stored.view(-1, size).index_copy_(0, self._free[heads, capacity], new.reshape(-1, size).to(stored.dtype))
        return stored[:, :, : self.cache.reach]


class FusedStep(Step):
    """A step over a cache that shares nothing, in that cache's type and in one of torch's attention kernels."""

    def __init__(self, cache: KVCache) -> None:
        super().__init__(cache)
        self.dtype, self._visible = cache.tables[0].dtype, self.bias == 0

    def __call__(self, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        keys, values = self._write(key, 2 * self.layer), self._write(value, 2 * self.layer + 1)
        self.layer += 1
        return self.variant.attend(query, keys, values, scale, self._visible, lambda: self._distances(0))
