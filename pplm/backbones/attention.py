"""Attention over our own cache, plugged into stock models through transformers' AttentionInterface.

A pass object travels through the model as a keyword argument, and each layer calls it in turn with
query [rows, heads, tokens, head size] and key, value [rows, kv heads, tokens, head size].
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

from pplm.backbones.kv_cache import KVCache, KVGradient, OuterProduct

IMPLEMENTATION = "pplm"
Pass = Callable[[Tensor, Tensor, Tensor, float], Tensor]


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
    output = pplm_pass(query.float(), key.float(), value.float(), scale)
    return output.to(query.dtype).transpose(1, 2), None


AttentionInterface.register(IMPLEMENTATION, _attention)


class Prefill:
    """Causal attention within left-padded contexts, which keeps each layer's keys and values."""

    def __init__(self, padding: Tensor, width: int) -> None:
        slots = torch.arange(width, device=padding.device)
        query, key = slots[:, None], slots
        # Padding attends to itself, or its softmax would be over nothing.
        self.visible = ((key <= query) & (key >= padding[:, None, None, None])) | (key == query)
        self.keys: list[Tensor] = []
        self.values: list[Tensor] = []

    def __call__(self, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        self.keys.append(key.contiguous())
        self.values.append(value.contiguous())
        return scaled_dot_product_attention(query, key, value, self.visible, scale=scale, enable_gqa=True)


class Read:
    """New tokens attend to the cache and, causally, to each other. The cache does not change."""

    def __init__(self, cache: KVCache, tokens: int = 1) -> None:
        self.cache = cache
        self.layer = 0
        self.padded = (cache.positions() < 0)[:, None, None, :]
        self.future = torch.ones(tokens, tokens, dtype=torch.bool, device=cache.padding.device).triu(1)

    def __call__(self, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        grouped = (query * scale).unflatten(1, (key.shape[1], -1))  # [rows, kv heads, group, tokens, head size]
        queries = grouped.flatten(2, 3)
        cached_keys = self.cache.keys[self.layer][:, :, : self.cache.length]
        cached_values = self.cache.values[self.layer][:, :, : self.cache.length]

        old = self.watch(queries @ cached_keys.mT)
        new = (queries @ key.mT).masked_fill(self.future.repeat(grouped.shape[2], 1), -torch.inf)
        weights = torch.cat([old.masked_fill(self.padded, -torch.inf), new], -1).softmax(-1)
        on_old, on_new = weights.split([old.shape[-1], new.shape[-1]], -1)
        output: Tensor = on_old @ cached_values + on_new @ value

        self.record(key, value, queries, on_old, output)
        self.layer += 1
        return output.view(*query.shape[:3], -1)

    def watch(self, scores: Tensor) -> Tensor:
        return scores

    def record(self, key: Tensor, value: Tensor, queries: Tensor, weights: Tensor, output: Tensor) -> None:
        pass


class Append:
    """One new token is written into the next slot, and attends to the cache with itself in it."""

    def __init__(self, cache: KVCache) -> None:
        self.cache = cache
        self.layer = 0
        self.visible = torch.nn.functional.pad(cache.positions() >= 0, (0, 1), value=True)[:, None, None, :]

    def __call__(self, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        self.cache.write(self.layer, key, value)
        keys = self.cache.keys[self.layer][:, :, : self.cache.length + 1]
        values = self.cache.values[self.layer][:, :, : self.cache.length + 1]
        self.layer += 1
        # A group's query heads stand in for tokens. This kernel reads the cache where it lies, and bmm copies it.
        grouped = query.reshape(len(query), key.shape[1], -1, query.shape[-1])
        return scaled_dot_product_attention(grouped, keys, values, self.visible, scale=scale).reshape(
            *query.shape[:3], -1
        )


class Trace(Read):
    """Also keeps the factors of the cache's gradient: ∂L/∂K = (∂L/∂scores)ᵀ queries, ∂L/∂V = weightsᵀ ∂L/∂output."""

    hidden: Tensor

    def __init__(self, cache: KVCache, first_layer: int) -> None:
        super().__init__(cache)
        self.first_layer, self.length = first_layer, cache.length
        self.scores: list[Tensor] = []
        self.outputs: list[Tensor] = []
        self.factors: list[tuple[Tensor, Tensor]] = []
        self.new: list[tuple[Tensor, Tensor]] = []

    def watch(self, scores: Tensor) -> Tensor:
        # The graph starts at these scores, so the backward pass stops there.
        if self.layer >= self.first_layer:
            self.scores.append(scores.requires_grad_())
        return scores

    def record(self, key: Tensor, value: Tensor, queries: Tensor, weights: Tensor, output: Tensor) -> None:
        self.new.append((key.detach(), value.detach()))
        if self.layer >= self.first_layer:
            self.outputs.append(output)
            self.factors.append((queries.detach(), weights.detach()))

    def gradient(self, at_hidden: Tensor, mask: Tensor | None) -> KVGradient:
        gradients = torch.autograd.grad(self.hidden, self.scores + self.outputs, at_hidden)
        scale = 1.0 if mask is None else mask[:, None, None, :]
        layers = []
        for at, (queries, weights) in enumerate(self.factors):
            at_scores, at_output = gradients[at], gradients[len(self.factors) + at]
            keys = self.cache.keys[self.first_layer + at][:, :, : self.length]
            values = self.cache.values[self.first_layer + at][:, :, : self.length]
            layers.append(
                (OuterProduct(keys, at_scores * scale, queries), OuterProduct(values, weights * scale, at_output))
            )
        return KVGradient(layers)

    def commit(self) -> None:
        for layer, (key, value) in enumerate(self.new):
            self.cache.write(layer, key, value)
        self.cache.length += 1
