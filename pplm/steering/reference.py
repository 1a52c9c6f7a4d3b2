"""PPLM for one text, written plainly on a stock transformers model. `original` is tested against it.

Equation and section numbers are those of Dathathri et al., "Plug and Play Language Models", ICLR 2020. Where the
authors' script departs from the paper, this follows the script. It shares no code with the engine.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from inspect import signature
from typing import Any, NamedTuple

import torch
from torch import Tensor
from transformers import DynamicCache

from pplm.spec.generation.steering import Steering

TINY = 1e-15
History = list[Tensor]  # H: each layer's keys and values, [2, 1, heads, positions, head size]


class Discriminator(NamedTuple):
    weight: Tensor
    bias: Tensor
    label: int


@dataclass
class ReferencePplm:
    model: Any
    settings: Steering
    bags: Sequence[Sequence[int]] = ()
    head: Discriminator | None = None
    temperature: float = 1.0
    top_k: int = 10

    @torch.no_grad()
    def decode(self, context: Sequence[int], length: int) -> tuple[list[int], list[Tensor]]:
        """The new tokens, each the likeliest, and the distribution that each was taken from."""
        text, fused, gm = list(context), [], self.settings.gm_scale
        self.norms: list[Tensor] = []
        history = self.lm(self.embed(text[:-1]), [])[2] if len(text) > 1 else []
        for step in range(length):
            logits, states, clean = self.lm(self.embed(text), [])
            q = logits.softmax(-1)  # the unmodified distribution
            if history and step < self.settings.grad_length:
                history = self.perturb(history, text[-1], q, clean, states[:-1].sum(0))
            logits, _, history = self.lm(self.embed(text[-1:]), history)
            p = (logits / self.temperature).softmax(-1)
            top = (p**gm * q ** (1 - gm)).topk(self.top_k)  # Section 3.3: geometric mean fusion
            fused.append(torch.zeros_like(p).scatter(0, top.indices, top.values / top.values.sum()))
            text.append(int(top.indices[0]))
        return text[len(context) :], fused

    def perturb(self, history: History, last: int, q: Tensor, clean: History, total: Tensor) -> History:
        """H + ΔH. Equation 3, repeated: ΔH ← ΔH + α ∇ log p(a | H + ΔH) / ‖∇ log p(a | H + ΔH)‖^γ."""
        s, n = self.settings, history[0].shape[3]
        mask = q.new_ones(n, 1)
        if 0 < (w := s.window_length) < n:  # The script's window covers the oldest positions.
            mask[w:], mask[:w, 0] = 0, torch.arange(1, w + 1) / w if s.decay else 1
        deltas = [torch.zeros_like(layer) for layer in history]
        for _ in range(s.num_iterations):
            with torch.enable_grad():
                moved = [(layer + delta).requires_grad_() for layer, delta in zip(history, deltas, strict=True)]
                logits, states, _ = self.lm(self.embed([last]), moved)
                loss = self.loss(logits.softmax(-1), q, clean, total + states[0].detach(), n)
                gradients = [gradient * mask for gradient in torch.autograd.grad(loss, moved)]
            if self.head or not self.norms:
                self.norms = [gradient.norm() + TINY for gradient in gradients]
            else:  # With bags alone, the largest norm so far.
                self.norms = [norm.maximum(g.norm()) for norm, g in zip(self.norms, gradients, strict=True)]
            for delta, gradient, norm in zip(deltas, gradients, self.norms, strict=True):
                delta -= s.stepsize * gradient / norm**s.gamma
        return [layer + delta for layer, delta in zip(history, deltas, strict=True)]

    def loss(self, p: Tensor, q: Tensor, clean: History, total: Tensor, n: int) -> Tensor:
        """−log p(a | x) + λ KL(p ‖ q). total: the sum of the text's n + 1 hidden states."""
        safe_p, safe_q = p + TINY * (p <= TINY), q + TINY * (q <= TINY)
        loss = self.settings.kl_scale * (safe_p * (safe_p / safe_q).log()).sum()  # Section 3.3: KL divergence
        for bag in self.bags:
            loss = loss - p[list(bag)].sum().log()  # Equation 4: log p(a | x) = log Σ p[w]
        if self.head:  # Equation 5: log p(a | x) = log f(the hidden states so far, and those to expect next)
            soft = p[None] @ self.model.get_input_embeddings().weight
            for _ in range(self.settings.horizon_length):
                _, ahead, clean = self.lm(soft, clean)
                total = total + ahead[0]
            logits = self.head.weight @ (total / (n + 1 + self.settings.horizon_length)) + self.head.bias
            loss = loss - logits.log_softmax(-1)[self.head.label]
        return loss

    def lm(self, inputs: Tensor, history: History) -> tuple[Tensor, Tensor, History]:
        """Equation 2: oₜ₊₁, Hₜ₊₁ = LM(xₜ, Hₜ). Returns the last logits W oₜ₊₁, every input's o, and the new H."""
        cache: Any = DynamicCache()
        for index, (keys, values) in enumerate(history):
            cache.update(keys, values, index)
        keyword = "cache" if "cache" in signature(self.model.base_model.forward).parameters else "past_key_values"
        output = self.model.base_model(inputs_embeds=inputs[None], use_cache=True, **{keyword: cache})
        states, history = output.last_hidden_state[0], [torch.stack([each.keys, each.values]) for each in cache.layers]
        return self.model.get_output_embeddings()(states[-1]), states, history

    def embed(self, tokens: Sequence[int]) -> Tensor:
        embeddings: Tensor = self.model.get_input_embeddings().weight[list(tokens)]
        return embeddings
