"""PPLM written plainly on stock transformers: the speed baseline, and the oracle for the engine's tests.

It decodes one sample, differentiates a full Δ, and recomputes the clean pass for every token, as the published
script does. It shares no code with the engine.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from inspect import signature
from typing import Any

import torch
from torch import Tensor
from transformers import DynamicCache

from pplm.spec.steering import Steering

TINY = 1e-15


@dataclass(frozen=True)
class OneRowHead:
    weight: Tensor
    bias: Tensor
    label: int


@dataclass
class OneRow:
    """Greedy decoding. A past is each layer's keys and values, as a [2, 1, heads, positions, head size] tensor."""

    model: Any
    settings: Steering
    bags: Sequence[Sequence[int]] = ()
    head: OneRowHead | None = None
    temperature: float = 1.0
    top_k: int = 10

    @torch.no_grad()
    def decode(self, context: Sequence[int], length: int) -> tuple[list[int], list[Tensor]]:
        """The new tokens, and the fused distribution that each was taken from."""
        self.norms: list[Tensor] = []
        text, fused = list(context), []
        past = self._forward([], self._embed(text[:-1]))[1] if len(text) > 1 else []
        for step in range(length):
            hidden, clean = self._forward([], self._embed(text))
            q = self._logits(hidden).softmax(-1)
            if past and step < self.settings.grad_length:
                past = self._perturb(past, text[-1], q, clean, hidden[:-1].sum(0))
            hidden, past = self._forward(past, self._embed(text[-1:]))
            p = (self._logits(hidden) / self.temperature).softmax(-1)
            top = (p**self.settings.gm_scale * q ** (1 - self.settings.gm_scale)).topk(self.top_k)
            fused.append(torch.zeros_like(p).scatter(0, top.indices, top.values / top.values.sum()))
            text.append(int(top.indices[0]))
        return text[len(context) :], fused

    def _perturb(self, past: list[Tensor], last: int, q: Tensor, clean: list[Tensor], total: Tensor) -> list[Tensor]:
        settings, n = self.settings, past[0].shape[3]
        mask = q.new_ones(n, 1)
        if 0 < (window := settings.window_length) < n:
            mask[window:] = 0
            if settings.decay:
                mask[:window, 0] = torch.arange(1, window + 1) / window
        deltas = [torch.zeros_like(layer) for layer in past]
        for _ in range(settings.num_iterations):
            with torch.enable_grad():
                moved = [(layer + delta).requires_grad_() for layer, delta in zip(past, deltas, strict=True)]
                hidden, _ = self._forward(moved, self._embed([last]))
                loss = self._loss(self._logits(hidden).softmax(-1), q, clean, total + hidden[0].detach(), n)
                gradients = [gradient * mask for gradient in torch.autograd.grad(loss, moved)]
            if self.head or not self.norms:
                self.norms = [gradient.norm() + TINY for gradient in gradients]
            else:
                self.norms = [norm.maximum(g.norm()) for norm, g in zip(self.norms, gradients, strict=True)]
            for delta, gradient, norm in zip(deltas, gradients, self.norms, strict=True):
                delta -= settings.stepsize * gradient / norm**settings.gamma
        return [layer + delta for layer, delta in zip(past, deltas, strict=True)]

    def _loss(self, p: Tensor, q: Tensor, clean: list[Tensor], total: Tensor, n: int) -> Tensor:
        guarded_p, guarded_q = p + TINY * (p <= TINY), q + TINY * (q <= TINY)
        loss = self.settings.kl_scale * (guarded_p * (guarded_p / guarded_q).log()).sum()
        for bag in self.bags:
            loss = loss - p[list(bag)].sum().log()
        if self.head:
            soft = p[None] @ self.model.get_input_embeddings().weight
            for _ in range(self.settings.horizon_length):
                ahead, clean = self._forward(clean, soft)
                total = total + ahead[0]
            logits = self.head.weight @ (total / (n + 1 + self.settings.horizon_length)) + self.head.bias
            loss = loss - logits.log_softmax(-1)[self.head.label]
        return loss

    def _forward(self, past: list[Tensor], embeddings: Tensor) -> tuple[Tensor, list[Tensor]]:
        cache: Any = DynamicCache()
        for index, (keys, values) in enumerate(past):
            cache.update(keys, values, index)
        output = self.model.base_model(inputs_embeds=embeddings[None], use_cache=True, **{self._cache_keyword: cache})
        return output.last_hidden_state[0], [torch.stack([layer.keys, layer.values]) for layer in cache.layers]

    @cached_property
    def _cache_keyword(self) -> str:
        return "cache" if "cache" in signature(self.model.base_model.forward).parameters else "past_key_values"

    def _embed(self, tokens: Sequence[int]) -> Tensor:
        embeddings: Tensor = self.model.get_input_embeddings().weight[list(tokens)]
        return embeddings

    def _logits(self, hidden: Tensor) -> Tensor:
        logits: Tensor = self.model.get_output_embeddings()(hidden[-1])
        return logits
