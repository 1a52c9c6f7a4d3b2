"""`method: original`: what the authors' script computes (Dathathri et al., ICLR 2020), for many rows at once."""

import math
from collections.abc import Hashable, Sequence
from typing import Any

import torch
from torch import Tensor

from pplm.attributes.bag import Bag, add_bag_gradient
from pplm.attributes.head import Head
from pplm.attributes.per_row import PerRow, by_row
from pplm.backbones.base import Backbone, Cache
from pplm.engine.pace import Pace
from pplm.engine.perturbation import TINY, Method, PlainPass
from pplm.engine.rows import Row, abreast, column
from pplm.engine.softmax import probabilities, through_softmax


class _BagPull(PerRow):
    def __init__(self, bags: Sequence[Bag], pulls: Sequence[float]) -> None:
        self.tokens = by_row(bags, lambda bag: bag.single_tokens, -1)
        self.pull = column(pulls, self.tokens.device)
        self.tokens.masked_fill_(self.pull[:, None] == 0, -1)


class _HeadPull(PerRow):
    def __init__(self, head: Head, rows: Sequence[Row]) -> None:
        self.head = head
        self.pull = column(
            (sum(t.pull for t in row.terms if t.model is head) for row in rows), head.bias.device
        ).float()


class Original(Method):
    """Either all of its rows have a head or none has, since that decides how gradients are normalised."""

    def __init__(self, backbone: Backbone[Any], rows: Sequence[Row], cache: Cache, places: Tensor, pace: Pace) -> None:
        super().__init__(backbone, rows, cache, places, pace)
        self.cache = cache.select(places)
        self.bags = [_BagPull(*each) for each in abreast(rows, Bag)]
        heads = dict.fromkeys(term.model for row in rows for term in row.terms if isinstance(term.model, Head))
        self.heads = [_HeadPull(head, rows) for head in heads]
        self.settings = [row.steering for row in rows]

        def setting(name: str) -> Tensor:
            return column((getattr(each, name) for each in self.settings), backbone.device)[:, None]

        self.stepsize, self.gamma = setting("stepsize"), setting("gamma")
        self.num_iterations, self.grad_length = setting("num_iterations"), setting("grad_length")
        self.window_length, self.decay = setting("window_length"), setting("decay")
        self.gm_scale, self.kl_scale = setting("gm_scale"), setting("kl_scale")
        self.horizon_length = setting("horizon_length")
        self.iterations = 0  # the most that any row takes for the next token
        self.in_lanes = bool(self.heads) and backbone.device.type == "cpu"
        self.largest_norms = torch.full((len(rows), backbone.layers), TINY, device=backbone.device)

    def prepare(self, step: int) -> Hashable:
        self.iterations = max((s.num_iterations for s in self.settings if step < s.grad_length), default=0)
        self.cache.expect(self.pace.slots(step + 1))
        return self.iterations, self.cache.width

    def keep(self, rows: Sequence[int]) -> None:
        super().keep(rows)
        self.cache.keep(rows)
        self.settings = [self.settings[row] for row in rows]

    def steer(self, plain: PlainPass, log_q: Tensor) -> Tensor:
        self.stepped.copy_(((self.num_iterations > 0) & (plain.step < self.grad_length))[:, 0])
        if self.iterations:
            self._perturb(plain, log_q)
        logits = self.backbone.logits(self.backbone.step(self.cache, plain.tokens))
        # softmax(logits / T)^gm · q^(1 − gm), as logits
        return logits.mul_(self.gm_scale / self.temperature).addcmul_(log_q, 1 - self.gm_scale)

    def _perturb(self, plain: PlainPass, log_q: Tensor) -> None:
        """Δ −= stepsize · G / N^gamma, straight into the cache."""
        mask = self._window(plain.past_count)
        anchor = probabilities(log_q).clamp_(min=TINY) if self.heads else log_q.clamp(min=math.log(TINY))
        clean = plain.cache() if self.heads else None
        for iteration in range(self.iterations):
            probe = self.backbone.probe(self.cache, plain.tokens)
            gradient = probe.gradient(self._loss_gradient(probe.hidden.detach(), plain, anchor, clean), mask)
            norms = gradient.norms() * ((iteration < self.num_iterations) & self.stepped[:, None])
            rates = self.stepsize / self._normaliser(norms) ** self.gamma
            gradient.descend(torch.where((norms > 0) & rates.isfinite(), rates, 0))

    def _window(self, past_count: Tensor) -> Tensor:
        """The script's window covers the oldest positions, though the paper says the newest. [rows, slots]."""
        window, positions = self.window_length, self.cache.positions()
        weights = torch.where(self.decay, (positions + 1) / window.clamp(min=1), 1)
        return torch.where((window > 0) & (window < past_count[:, None]), weights * (positions < window), 1)

    def _normaliser(self, norms: Tensor) -> Tensor:
        """N: the current norm with a head, and the largest so far with bags alone."""
        return norms + TINY if self.heads else self.largest_norms.clamp_(min=norms)

    @torch.enable_grad()
    def _loss_gradient(self, hidden: Tensor, plain: PlainPass, anchor: Tensor, clean: Cache | None) -> Tensor:
        """Of Σ −log Σ p[word] + Σ cross-entropy + kl_scale · KL(p‖q), with respect to h.

        anchor: q with no zeros, or with bags alone its logarithm.
        """
        leaf = hidden.clone().requires_grad_()
        logits = self.backbone.logits(leaf)
        probs = probabilities(logits.detach(), self.in_lanes)
        if self.heads:
            gradient = torch.div(probs, anchor, out=logits.detach()).log_().add_(1).mul_(self.kl_scale)
        else:
            # The softmax's gradient cancels whatever is the same across a row, so logits serve for log p + 1.
            gradient = logits.detach().sub_(anchor).mul_(self.kl_scale)
        for bag in self.bags:
            add_bag_gradient(gradient, probs, bag.tokens, bag.pull)
        if clean:
            soft = probs.detach().requires_grad_()
            ahead = self.backbone.look_ahead(clean, soft, max(s.horizon_length for s in self.settings))
            gradient += torch.autograd.grad(self._head_loss(ahead, hidden, plain).sum(), soft)[0]
        return torch.autograd.grad(logits, leaf, through_softmax(gradient, probs, self.in_lanes))[0]

    def _head_loss(self, ahead: Tensor, hidden: Tensor, plain: PlainPass) -> Tensor:
        """Cross-entropy of head((S + stopgrad(h) + Σ gⱼ) / (n + 1 + H))."""
        within = torch.arange(ahead.shape[1], device=ahead.device) < self.horizon_length
        total = plain.past_sum + hidden + (ahead * within[..., None]).sum(1)
        pooled = total / (plain.past_count[:, None] + 1 + self.horizon_length)
        return torch.stack([each.head.cross_entropy(pooled, each.pull) for each in self.heads])
