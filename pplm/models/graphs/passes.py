"""A step and a probe as CUDA graphs. Each copies a cache's inputs into tensors of its own, filled out with zeros.

Sampling and steering stay outside the graphs, so any job can use them. The host does that work while a pass runs.
"""

import logging
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from threading import RLock
from typing import Any, Protocol, Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from pplm.models.base import Probe
from pplm.models.graphs.static import FEW_ROWS, StaticCache, StaticCaches
from pplm.models.kv.cache import KVCache
from pplm.models.kv.layers import compiled_layers
from pplm.models.memory import is_out_of_memory

log = logging.getLogger(__name__)
Replays = list[Callable[[], Any]]
_lock = RLock()  # since a device has one stream to capture on


class Eager(Protocol):
    hidden_size: int

    def eager_step(self, cache: KVCache, tokens: Tensor) -> Tensor: ...

    def eager_probe(self, cache: KVCache, tokens: Tensor, mid_hidden: Tensor | None) -> Probe: ...


class _Step:
    """A pass over the first rows and slots of a static cache. Making it again changes nothing."""

    def __init__(self, model: Eager, static: StaticCache, cache: KVCache) -> None:
        rows, reach = static.shape_for(cache)
        self.model, self.tokens = model, cache.length.new_zeros(rows)
        tables = [each[:rows] for each in static.tables]
        mid_hidden = cache.mid_hidden.new_zeros(rows, cache.mid_hidden.shape[1])
        self.cache = KVCache(tables, self.tokens.clone(), mid_hidden, [], reach, first_layer=cache.first_layer)

    def load(self, cache: KVCache, tokens: Tensor, mid_hidden: Tensor | None) -> None:
        _load(self.cache.length, cache.length)
        _load(self.tokens, tokens)

    def parts(self) -> Replays:
        """Each becomes a graph. They run in this order."""
        return [lambda: self.model.eager_step(self.cache, self.tokens)]


class _Probe(_Step):
    """Its gradient step is 0 until rates are loaded."""

    def __init__(self, model: Eager, static: StaticCache, cache: KVCache) -> None:
        super().__init__(model, static, cache)
        self.mid_hidden: Tensor | None = None
        self.at_hidden = self.tokens.new_zeros(len(self.tokens), model.hidden_size, dtype=torch.float32)
        self.mask = self.at_hidden.new_zeros(len(self.tokens), self.cache.reach)
        self.rates = self.at_hidden.new_zeros(len(self.tokens), len(self.cache.keys))

    def load(self, cache: KVCache, tokens: Tensor, mid_hidden: Tensor | None) -> None:
        super().load(cache, tokens, mid_hidden)
        if mid_hidden is not None:
            self.mid_hidden = _load(self.cache.mid_hidden, mid_hidden)

    def parts(self) -> Replays:
        return [self._forward, self._backward, self._descend]

    def _forward(self) -> Tensor:
        self._probe = self.model.eager_probe(self.cache, self.tokens, self.mid_hidden)
        return self._probe.hidden.detach()

    def _backward(self) -> Tensor:
        self._gradient = self._probe.gradient(self.at_hidden, self.mask)
        norms = self._gradient.norms()
        self._layers = norms.shape[1]
        return norms

    def _descend(self) -> None:
        self._gradient.descend(self.rates[:, : self._layers])


@dataclass
class _ReplayedProbe:
    """A probe, and then its gradient."""

    hidden: Tensor
    _cache: KVCache
    _inputs: _Probe
    _backward: Callable[[], Tensor]
    _descend: Callable[[], None]

    def gradient(self, at_hidden: Tensor, mask: Tensor | None) -> Self:
        _load(self._inputs.at_hidden, at_hidden)
        _load(self._inputs.mask, torch.ones_like(self._inputs.mask) if mask is None else mask)
        self._norms = self._backward()[: len(self.hidden)].clone()
        return self

    def norms(self) -> Tensor:
        return self._norms

    def descend(self, rates: Tensor) -> None:
        _load(self._inputs.rates, rates)
        self._descend()

    def commit(self) -> None:
        self._cache.length.add_(1)


class GraphedPasses:
    """A model's graphs, which outlast its batches and jobs. If it has none, the same shapes run as they are."""

    def __init__(self, model: Eager, room: int) -> None:
        self._model, self.caches = model, StaticCaches(room)
        self.can_compile = self.can_capture = True

    def step(self, cache: KVCache, tokens: Tensor) -> Tensor:
        inputs, (replay,) = self._loaded(_Step, cache, tokens, None)
        hidden: Tensor = replay()[: len(tokens)].clone()
        cache.mid_hidden.copy_(inputs.cache.mid_hidden[: len(tokens)])
        return hidden

    def probe(self, cache: KVCache, tokens: Tensor, mid_hidden: Tensor | None) -> Probe:
        inputs, (forward, backward, descend) = self._loaded(_Probe, cache, tokens, mid_hidden)
        return _ReplayedProbe(forward()[: len(tokens)].clone(), cache, inputs, backward, descend)

    def _loaded(
        self, kind: type[_Step], cache: KVCache, tokens: Tensor, mid_hidden: Tensor | None
    ) -> tuple[Any, Replays]:
        with _lock:
            static = self.caches.holding(cache)
            key = kind.__name__, static.shape_for(cache), mid_hidden is None
            inputs, replays = static.passes.get(key) or (kind(self._model, static, cache), None)
            inputs.load(cache, tokens, mid_hidden)
            replays = replays or self._captured(static, inputs)
            static.passes[key] = inputs, replays
        return inputs, replays

    def _captured(self, static: StaticCache, inputs: _Step) -> Replays:
        # Compiling takes some seconds for each shape, which a few texts would not win back.
        is_compiled = self.can_compile and len(inputs.tokens) > FEW_ROWS
        while self.can_capture:
            is_warm = False
            try:
                with compiled_layers() if is_compiled else nullcontext():
                    for part in inputs.parts():
                        part()
                    is_warm = True
                    return list(map(static.graphs.capture, inputs.parts()))
            except RuntimeError as error:
                if is_out_of_memory(error) or not (is_warm or is_compiled):
                    raise
                if is_warm:
                    self.can_capture = False
                else:
                    self.can_compile = is_compiled = False
                missed = "captured as a CUDA graph" if is_warm else "compiled"
                log.warning("This model runs slower, since it could not be %s: %s", missed, error)
        return inputs.parts()


def _load(target: Tensor, source: Tensor) -> Tensor:
    """Into the start of each dimension."""
    sizes = zip(target.shape[::-1], source.shape[::-1], strict=True)
    margins = [margin for size, own in sizes for margin in (0, size - own)]
    return target.copy_(pad(source, margins) if any(margins) else source)
