"""Caches in memory that never moves, since a CUDA graph knows a tensor by its address."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakSet, ref

import torch
from torch import Tensor

from pplm.models.graphs.capture import CudaGraphs
from pplm.models.kv import slots
from pplm.models.kv.cache import KVCache, Lease

# Each shape costs a capture, so there are few. Up to 64 rows, a step's time goes to reading the weights.
FEW_ROWS, _MANY_ROWS, _SLOT_MULTIPLE, _LEAST_REACH = 8, 64, 32, 256
_IDLE_SHARE = 1 / 4  # of the memory beside the weights, that may stay reserved for the next batch
_pools: "WeakSet[StaticCaches]" = WeakSet()


def static_slots(tokens: int) -> int:
    return tokens + -tokens % _SLOT_MULTIPLE


@dataclass(eq=False)
class StaticCache:
    """A cache's rows are its first ones. They leave by moving into each other's places, and join in the free ones."""

    tables: list[Tensor]
    first_layer: int
    graphs: CudaGraphs
    passes: dict[Hashable, Any] = field(default_factory=dict)  # those that were captured on it, by kind and shape
    lease: Callable[[], Lease | None] = lambda: None  # alive for as long as a cache uses it

    @property
    def nbytes(self) -> int:
        return sum(table.nbytes for table in self.tables)

    def shape_for(self, cache: KVCache) -> tuple[int, int]:
        """The rows and slots that a pass over this cache reads."""
        rows, _, capacity, _ = self.tables[0].shape
        fewer = rows // 4 if rows >= 2 * _MANY_ROWS else rows
        reach = min(capacity, max(_LEAST_REACH, _power_of_two(cache.reach)))
        return fewer if len(cache.length) <= fewer else rows, reach


class StaticCaches:
    """A model's. Their shapes follow from the batch alone, so no text depends on which of them were kept."""

    def __init__(self, room: int) -> None:
        """room: the bytes that the device has beside the weights."""
        self._most_kept = room * _IDLE_SHARE
        self._kept: list[StaticCache] = []  # the latest last
        _pools.add(self)

    def make_room(self, nbytes: float) -> None:
        """For a new cache of this size."""
        if nbytes > self._most_kept / 2:
            self._kept.clear()

    def holding(self, cache: KVCache) -> StaticCache:
        """The one that this cache lies in. If there is none, it moves into one, a table at a time."""
        if cache.lease and isinstance(cache.lease.static, StaticCache):
            return cache.lease.static
        count = len(cache.length)
        rows = FEW_ROWS if count <= FEW_ROWS else max(_MANY_ROWS, _power_of_two(count))
        rows = min(rows, max(count, cache.most_rows))
        shapes = [(rows, each.shape[1], static_slots(each.shape[2]), each.shape[3]) for each in cache.tables]
        wanted = shapes, cache.tables[0].dtype, cache.first_layer
        idle = (each for each in self._kept if not each.lease())
        static = next((each for each in idle if _kind(each) == wanted), None)
        static = static or StaticCache([], cache.first_layer, CudaGraphs(cache.length.device))
        for at, shape in enumerate(shapes):
            if at == len(static.tables):
                static.tables.append(cache.tables[at].new_empty(shape))
            slots.fill(static.tables[at][:count], cache.tables[at])
            static.tables[at][count:] = 0  # since even rows that only fill a pass out are routed to experts
            cache.tables[at] = static.tables[at][:count]
        cache.lease = lease = Lease(static)
        static.lease = ref(lease)
        self._kept = [each for each in self._kept if each is not static] + [static]
        while sum(each.nbytes for each in self._kept) > self._most_kept:
            del self._kept[0]
        return static


def release_static_caches() -> None:
    """Of every model. One that is in use goes when its batch ends."""
    for pool in list(_pools):
        pool.make_room(torch.inf)


def _kind(static: StaticCache) -> object:
    return [table.shape for table in static.tables], static.tables[0].dtype, static.first_layer


def _power_of_two(count: int) -> int:
    return 1 << (count - 1).bit_length()
