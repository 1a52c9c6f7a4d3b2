"""`method: original`: what the authors' script computes (Dathathri et al., ICLR 2020), for many rows at once."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from pplm.attributes.bag import Bag, add_bag_gradient
from pplm.attributes.head import Head
from pplm.backbones.protocol import Backbone, Cache
from pplm.engine.perturbation import TINY, Method, PlainPass
from pplm.engine.rows import Row, column, pulls
from pplm.engine.softmax import probabilities, through_softmax


class Original(Method):
    """Either all of its rows have a head or none has, since that decides how gradients are normalised."""

    def __init__(self, backbone: Backbone[Any], batch: Sequence[Row], members: Sequence[int], cache: Cache) -> None:
        super().__init__(backbone, batch, members)
        self.cache = cache.select(self.rows)
        self.bags = pulls(batch, members, Bag, backbone.device)
        self.heads = pulls(batch, members, Head, backbone.device)
        settings, device = [row.steering for row in batch], backbone.device
        self.stepsize = column((s.stepsize for s in settings), device)
        self.num_iterations = column((s.num_iterations for s in settings), device)
        self.window_length = column((s.window_length for s in settings), device)
        self.decay = column((s.decay for s in settings), device)
        self.gamma = column((s.gamma for s in settings), device)
        self.gm_scale = column((s.gm_scale for s in settings), device)
        self.kl_scale = column((s.kl_scale for s in settings), device)
        self.grad_length = column((s.grad_length for s in settings), device)
        self.horizon_length = column((s.horizon_length for s in settings), device)
        self.settings = [settings[member] for member in members]
        self.in_lanes = bool(self.heads) and device.type == "cpu"
        self.largest_norms: Tensor | None = None  # [layers, rows]

    def steer(self, plain: PlainPass) -> Tensor:
        self._perturb(plain)
        logits = self.backbone.logits(self.backbone.step(self.cache, plain.tokens))
        # softmax(logits / T)^gm · q^(1 − gm), as logits
        gm_scale, temperature = self.gm_scale[self.rows, None], self.temperature[self.rows, None]
        return (logits / temperature).log_softmax(-1).mul_(gm_scale).addcmul_(plain.log_probs, 1 - gm_scale)

    def keep(self, live: Tensor) -> None:
        at = live[self.rows].nonzero()[:, 0]
        if len(at) < len(self.rows):
            self.rows, self.cache = self.rows[at], self.cache.select(at)
            self.settings = [self.settings[index] for index in at.tolist()]
            if self.largest_norms is not None:
                self.largest_norms = self.largest_norms[:, at]

    def _perturb(self, plain: PlainPass) -> None:
        """Δ −= stepsize · G / N^gamma, straight into the cache."""
        rows = self.rows
        iterations = max((s.num_iterations for s in self.settings if plain.step < s.grad_length), default=0)
        mask = self._window(plain.past_count)
        q = probabilities(plain.log_probs)
        anchor = torch.where(q <= TINY, q + TINY, q)
        for iteration in range(iterations):
            probe = self.backbone.probe(self.cache, plain.tokens)
            gradient = probe.gradient(self._loss_gradient(probe.hidden.detach(), plain, anchor), mask)
            stepping = (iteration < self.num_iterations[rows]) & (plain.step < self.grad_length[rows])
            norms = gradient.norms() * stepping
            rates = self.stepsize[rows] / self._normaliser(norms) ** self.gamma[rows]
            gradient.descend(torch.where((norms > 0) & rates.isfinite(), rates, 0))

    def _window(self, past_count: Tensor) -> Tensor:
        """The script's window covers the oldest positions, though the paper says the newest. [rows, slots]."""
        window, positions = self.window_length[self.rows, None], self.cache.positions()
        weights = torch.where(self.decay[self.rows, None], (positions + 1) / window.clamp(min=1), 1)
        return torch.where((window > 0) & (window < past_count[:, None]), weights * (positions < window), 1)

    def _normaliser(self, norms: Tensor) -> Tensor:
        """N: the current norm with a head, and the largest so far with bags alone."""
        if self.heads:
            return norms + TINY
        self.largest_norms = norms + TINY if self.largest_norms is None else self.largest_norms.maximum(norms)
        return self.largest_norms

    @torch.enable_grad()
    def _loss_gradient(self, hidden: Tensor, plain: PlainPass, anchor: Tensor) -> Tensor:
        """Of Σ −log Σ p[word] + Σ cross-entropy + kl_scale · KL(p‖q), with respect to h. anchor: q, with no zeros."""
        leaf = hidden.clone().requires_grad_()
        logits = self.backbone.logits(leaf)
        rows, probs = self.rows, probabilities(logits.detach(), self.in_lanes)
        gradient = (probs / anchor).log_().add_(1).mul_(self.kl_scale[rows, None])
        for bag, pull in self.bags.items():
            add_bag_gradient(gradient, probs, bag.single_tokens.expand(len(rows), -1), pull[rows])
        if self.heads:
            soft = probs.detach().requires_grad_()
            ahead = self.backbone.look_ahead(plain.cache, soft, max(s.horizon_length for s in self.settings))
            gradient += torch.autograd.grad(self._head_loss(ahead, hidden, plain).sum(), soft)[0]
        return torch.autograd.grad(logits, leaf, through_softmax(gradient, probs, self.in_lanes))[0]

    def _head_loss(self, ahead: Tensor, hidden: Tensor, plain: PlainPass) -> Tensor:
        """Cross-entropy of head((S + stopgrad(h) + Σ gⱼ) / (n + 1 + H))."""
        horizon = self.horizon_length[self.rows, None]
        within = torch.arange(ahead.shape[1], device=ahead.device) < horizon
        total = plain.past_sum + hidden + (ahead * within[..., None]).sum(1)
        pooled = total / (plain.past_count[:, None] + 1 + horizon)
        return torch.stack([head.cross_entropy(pooled, pull[self.rows]) for head, pull in self.heads.items()])
