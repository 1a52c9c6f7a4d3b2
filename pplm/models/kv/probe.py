"""A step that can be differentiated with respect to the cache."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from pplm.models.kv.attention import Step
from pplm.models.kv.cache import KVCache
from pplm.models.kv.gradient import KVGradient, OuterProduct

# Each row's gradient goes back through the model at about this size, far from both ends of float16's range.
_WORKING_SIZE = 16


class Trace(Step):
    """Keeps the factors of the cache's gradient: ∂L/∂K = (∂L/∂scores)ᵀ queries, ∂L/∂V = weightsᵀ ∂L/∂output."""

    def __init__(self, cache: KVCache, lowest: int) -> None:
        """lowest: the first of the cache's layers that the gradient reaches."""
        super().__init__(cache)
        self.lowest = lowest
        # Autograd's graph starts at this leaf, so its backward pass stops at the lowest layer's attention.
        self.root = torch.zeros((), device=cache.length.device, requires_grad=True)
        self.factors: dict[int, OuterProduct] = {}  # by table
        self._slopes: dict[int, Tensor | None] = {}  # of each layer's soft cap
        self._held: dict[int, tuple[Tensor, Tensor]] = {}  # each layer's queries and weights
        self._new_slot = (cache.shared_slots + cache.length)[:, None, None, None]

    def softmax(self, scores: Tensor, ahead: int = 0) -> Tensor:
        self._slopes[self.layer] = self.variant.slope(scores)
        return super().softmax(scores, ahead)

    def attend(self, queries: Tensor, key: Tensor, value: Tensor) -> Tensor:
        if self.layer < self.lowest or not torch.is_grad_enabled():
            weights = self.weights(queries, key, value)
            self._held[self.layer] = queries.detach(), weights
            return self.blend(weights, 2 * self.layer + 1)
        output: Tensor = _Attend.apply(queries, key, value, self.root, self)  # type: ignore[no-untyped-call]
        return output

    def backward(self, layer: int, at_output: Tensor) -> tuple[Tensor, Tensor, Tensor] | None:
        """The gradient at a layer's queries, key and value. None at the lowest layer, where it ends."""
        queries, weights = self._held[layer]
        at_weights = self.dots(at_output, 2 * layer + 1)
        at_scores = weights * (at_weights - (at_weights * weights).sum(-1, keepdim=True))
        if (slope := self._slopes[layer]) is not None:
            at_scores *= slope
        self.factors[2 * layer] = OuterProduct(at_scores, queries)
        self.factors[2 * layer + 1] = OuterProduct(weights, at_output)
        if layer == self.lowest:
            return None
        slot = self._new_slot.expand(*weights.shape[:3], 1)
        at_key = (at_scores.gather(3, slot) * queries).sum(2, keepdim=True)
        at_value = (weights.gather(3, slot) * at_output).sum(2, keepdim=True)
        return self.blend(at_scores, 2 * layer), at_key, at_value


class _Attend(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, queries: Tensor, key: Tensor, value: Tensor, root: Tensor, trace: Trace) -> Tensor:
        ctx.trace, ctx.layer = trace, trace.layer
        return trace.attend(queries, key, value)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        if at_inputs := ctx.trace.backward(ctx.layer, gradients[0].contiguous()):
            return *at_inputs, None, None
        return None, None, None, torch.zeros_like(ctx.trace.root), None


@dataclass(frozen=True)
class KVProbe:
    hidden: Tensor
    trace: Trace
    # In place of autograd. It leaves the trace the factors of some rows, and returns those.
    backward: Callable[[Tensor], Tensor] | None = None

    def gradient(self, at_hidden: Tensor, mask: Tensor | None) -> KVGradient:
        # A power of two, so that dividing by it rounds nothing.
        unit = (at_hidden.abs().amax(1, keepdim=True).clamp(min=1e-30) / _WORKING_SIZE).log2().floor().exp2()
        rows = self.backward(at_hidden / unit) if self.backward else None
        if rows is None:
            torch.autograd.grad(self.hidden, self.trace.root, at_hidden / unit)
        scale = unit * self.trace.cache.in_use()
        scale = (scale if mask is None else scale * mask)[slice(None) if rows is None else rows, None, None, :]
        factors = sorted(self.trace.factors.items())
        tables = {at: OuterProduct(slots * scale, rest) for at, (slots, rest) in factors}
        return KVGradient(self.trace.cache, tables, rows)

    def commit(self) -> None:
        self.trace.cache.length.add_(1)
