"""`method: adaptive`: PPLM under a KL budget, with fading bonuses on an attribute's words.

A row takes gradient steps only until it meets its goals. After that the model mostly keeps to them by itself.
"""

import math
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import normalize

from pplm.attributes.bag import Bag
from pplm.attributes.head import Head
from pplm.backbones.base import Backbone, Cache, Probe
from pplm.engine.bag_guides import AwayFromBag, TowardBag, primer_words
from pplm.engine.fusion import budgeted_fusion, divergence
from pplm.engine.guide import Guide
from pplm.engine.head_guide import HeadGuide
from pplm.engine.pace import Pace
from pplm.engine.perturbation import TINY, Method, PlainPass
from pplm.engine.rows import Row, abreast, column
from pplm.engine.sampling import likeliest
from pplm.engine.subset import Subset, survivors

STEPSIZE = 0.3
SHORTLIST = 64  # the likeliest tokens, which are all that the perturbed pass is projected onto
RAMP_TOKENS = 6
_PRIMER_TOKENS = 96


class Adaptive(Method):
    """Only the upper half of the cache moves. Unless rows have primers, the lower half is left to the plain pass."""

    def __init__(self, backbone: Backbone[Any], rows: Sequence[Row], cache: Cache, places: Tensor, pace: Pace) -> None:
        super().__init__(backbone, rows, cache, places, pace)
        self.guides = list(_guides(backbone, rows))
        self.active = torch.ones_like(self.stepped)  # whether each row has been short of a goal at every token
        self.cached = Subset(range(len(rows)), len(rows), backbone.device)  # the active rows, and those about to leave
        if rows[0].is_primed:
            self.cache = backbone.prime(cache, places, _primers(backbone, rows))
        else:
            self.cache = backbone.upper_half(cache, places)

    def observe(self, plain: PlainPass, is_new: bool) -> None:
        for guide in self.guides:
            if is_new:
                guide.pressure.add_(1 / RAMP_TOKENS).clamp_(max=1).mul_(1 - guide.take(plain.tokens))
            guide.short.copy_(guide.is_short(plain) & (guide.amount > 0))
        self.active &= torch.stack([guide.short for guide in self.guides]).any(0)

    def prepare(self, step: int) -> Hashable:
        flags = self.cached.of(self.active).tolist()
        if self.pace.is_worth_dropping(sum(flags), len(flags)):
            self.cached.keep(staying := survivors(flags))
            self.cache.keep(staying)
        if not self.cached:
            return None
        self.cache.expect(self.pace.slots(step + 1))
        return len(self.cached), self.cache.width

    def keep(self, rows: Sequence[int]) -> None:
        super().keep(rows)
        self.cache.keep(self.cached.follow(rows))

    def steer(self, plain: PlainPass, log_q: Tensor) -> Tensor:
        logits = log_q.clone()
        for guide in self.guides:
            for tokens, sizes in guide.bonuses(plain):
                # By the root, because the divergence that a bonus causes grows with its square.
                logits.scatter_add_(1, tokens, (sizes * guide.amount[:, None].sqrt()).expand_as(tokens))
        self.stepped.zero_()
        if self.cached:
            likely, tokens = likeliest(self.cached.of(logits), min(SHORTLIST, logits.shape[1]))
            fused = self._perturb(plain, tokens, likely.log_softmax(-1)) + likely.logsumexp(-1, keepdim=True)
            logits[self.cached.index[:, None], tokens] = fused.where(self.cached.of(self.active)[:, None], likely)
        return logits.div_(self.temperature)

    def _perturb(self, plain: PlainPass, tokens: Tensor, log_q: Tensor) -> Tensor:
        """Fused log-probabilities of `tokens`. The same pass gives the gradient, whose step acts on the next token."""
        own = self.cached.of
        budgets = [guide.budget * guide.amount * guide.pressure * guide.short for guide in self.guides]
        budget = own(torch.stack(budgets).amax(0))
        probe = self.backbone.probe(self.cache, own(plain.tokens), own(plain.midway))
        moved = self.backbone.output_vectors(tokens) @ (probe.hidden.detach() - own(plain.hidden))[..., None]
        log_p = (log_q + moved[..., 0]).log_softmax(-1)
        # No step while the perturbation that a row carries fills its budget.
        stepping = (divergence(log_p, log_q) < budget) & (budget > 0) & own(self.active)
        self.stepped.index_copy_(0, self.cached.index, stepping)
        if not self.pace.may_wait or stepping.any():
            self._descend(plain, probe, stepping)
        probe.commit()
        return budgeted_fusion(log_p, log_q, budget)

    def _descend(self, plain: PlainPass, probe: Probe, stepping: Tensor) -> None:
        """Each attribute that is short of its goal pulls by its share, whatever the size of its gradient."""
        pulls = [normalize(guide.ascent(plain)) * (guide.amount * guide.short)[:, None] for guide in self.guides]
        gradient = probe.gradient(-normalize(self.cached.of(torch.stack(pulls).sum(0))), None)
        norms = gradient.norms()
        gradient.descend(torch.where(stepping[:, None] & (norms > 0), STEPSIZE / (norms + TINY), 0))


def _guides(backbone: Backbone[Any], rows: Sequence[Row]) -> Iterator[Guide]:
    """Weights share out a row's steering; only `strength` changes how much there is."""
    scales = [row.steering.strength / math.hypot(*(term.pull for term in row.terms)) for row in rows]

    def amount(pulls: Sequence[float]) -> Tensor:
        amounts = (max(scale * abs(pull), TINY) if pull else 0.0 for scale, pull in zip(scales, pulls, strict=True))
        return column(amounts, backbone.device)

    for bags, pulls in abreast(rows, Bag, lambda pull: pull > 0):
        yield TowardBag(backbone, bags, amount(pulls), [row.stream for row in rows])
    for bags, pulls in abreast(rows, Bag, lambda pull: pull < 0):
        yield AwayFromBag(backbone, bags, amount(pulls))
    for heads, pulls in abreast(rows, Head):
        yield HeadGuide(backbone, heads, amount(pulls), [pull > 0 for pull in pulls])


def _primers(backbone: Backbone[Any], rows: Sequence[Row]) -> list[list[int]]:
    words = [sorted(word for bag in row.wanted_bags for word in primer_words(bag, row.stream)) for row in rows]
    return [primer[:_PRIMER_TOKENS] for primer in backbone.encode(["".join(f" {w}" for w in own) for own in words])]
