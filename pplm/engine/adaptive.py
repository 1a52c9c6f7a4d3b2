"""`method: adaptive`: PPLM under a KL budget, with fading bonuses on an attribute's words.

A row takes gradient steps only until it meets its goals. After that the model mostly keeps to them by itself.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import normalize

from pplm.attributes.bag import Bag
from pplm.attributes.head import Head
from pplm.backbones.protocol import Backbone, Cache, Probe
from pplm.engine.bag_guides import AwayFromBag, TowardBag
from pplm.engine.fusion import budgeted_fusion, divergence
from pplm.engine.guide import Guide
from pplm.engine.head_guide import HeadGuide
from pplm.engine.perturbation import TINY, Method, PlainPass
from pplm.engine.rows import Row, column

STEPSIZE = 0.3
DEPTH = 0.5  # the share of the layers, from the top, whose cache moves
SHORTLIST = 64  # the likeliest tokens, which are all that the perturbed pass is projected onto
RAMP_TOKENS = 6
_PRIMER_TOKENS = 96


class Adaptive(Method):
    def __init__(self, backbone: Backbone[Any], batch: Sequence[Row], members: Sequence[int], cache: Cache) -> None:
        super().__init__(backbone, batch, members)
        self.guides = list(self._make_guides(batch, members))
        self.cached_rows = self.rows  # those that have yet to meet their goals, and so are in the perturbed cache
        self.cache = backbone.prime(cache.select(self.rows), self._primers(batch, members))

    def steer(self, plain: PlainPass) -> Tensor:
        logits = plain.log_probs.clone()
        short, budget = self._observe(plain)
        for guide in self.guides:
            at, here = guide.among(self.rows)
            tokens, sizes = guide.bonuses(at)
            # By the root, because the divergence that a bonus causes grows with its square.
            logits.index_put_((here[:, None], tokens), sizes * guide.amount[at, None].sqrt(), accumulate=True)

        self._keep_cached(short[self.cached_rows])
        if len(self.cached_rows):
            here = torch.searchsorted(self.rows, self.cached_rows)
            likely, tokens = logits[here].topk(min(SHORTLIST, logits.shape[1]), sorted=False)
            last, hidden, log_q = plain.tokens[here], plain.hidden[here], likely.log_softmax(-1)
            fused = self._perturb(last, hidden, tokens, log_q, budget[self.cached_rows])
            logits[here[:, None], tokens] = fused + likely.logsumexp(-1, keepdim=True)
        return logits.div_(self.temperature[self.rows, None])

    def keep(self, live: Tensor) -> None:
        self.rows = self.rows[live[self.rows]]
        self._keep_cached(live[self.cached_rows])

    def _perturb(self, last: Tensor, plain_hidden: Tensor, tokens: Tensor, log_q: Tensor, budget: Tensor) -> Tensor:
        """Fused log-probabilities of `tokens`. The same pass gives the gradient, whose step acts on the next token."""
        probe = self.backbone.probe(self.cache, last, DEPTH)
        moved = self.backbone.output_vectors(tokens) @ (probe.hidden.detach() - plain_hidden)[..., None]
        log_p = (log_q + moved[..., 0]).log_softmax(-1)
        # No step while the perturbation that a row carries fills its budget.
        stepping = divergence(log_p, log_q) < budget
        if stepping.any():
            self._descend(probe, stepping)
        probe.commit()
        return budgeted_fusion(log_p, log_q, budget)

    def _descend(self, probe: Probe, stepping: Tensor) -> None:
        """Each attribute that is short of its goal pulls by its share, whatever the size of its gradient."""
        ascent = torch.zeros_like(probe.hidden)
        for guide in self.guides:
            at, here = guide.among(self.cached_rows)
            ascent[here] += normalize(guide.ascent(at)) * (guide.amount[at] * guide.is_short(at))[:, None]
        gradient = probe.gradient(-normalize(ascent), None)
        norms = gradient.norms()
        gradient.descend(torch.where(stepping & (norms > 0), STEPSIZE / (norms + TINY), 0))

    def _observe(self, plain: PlainPass) -> tuple[Tensor, Tensor]:
        """For each row of the batch: whether it is short of any goal, and its KL budget for this token."""
        short, budget = torch.zeros_like(self.temperature, dtype=torch.bool), torch.zeros_like(self.temperature)
        for guide in self.guides:
            at, _ = guide.among(self.rows)
            rows = guide.rows[at]
            telling = guide.observe(at, plain.select(rows))
            guide.pressure[at] = (guide.pressure[at] + 1 / RAMP_TOKENS).clamp(max=1) * (1 - telling)
            is_short = guide.is_short(at)
            short[rows] |= is_short
            budget[rows] = budget[rows].maximum(guide.budget * guide.amount[at] * guide.pressure[at] * is_short)
        return short, budget

    def _keep_cached(self, flags: Tensor) -> None:
        at = flags.nonzero()[:, 0]
        if len(at) < len(flags):
            self.cached_rows, self.cache = self.cached_rows[at], self.cache.select(at)

    def _make_guides(self, batch: Sequence[Row], members: Sequence[int]) -> Iterator[Guide]:
        """Weights share out a row's steering; only `strength` changes how much there is."""
        amounts: dict[tuple[Bag | Head, bool], dict[int, float]] = defaultdict(dict)
        for member in members:
            row = batch[member]
            total = math.hypot(*(term.pull for term in row.terms))
            for term in filter(lambda term: term.pull, row.terms):
                amounts[term.model, term.pull > 0][member] = max(row.steering.strength * abs(term.pull) / total, TINY)
        for (model, toward), by_row in amounts.items():
            rows, amount = column(by_row, self.backbone.device), column(by_row.values(), self.backbone.device)
            if isinstance(model, Head):
                yield HeadGuide(self.backbone, model, rows, amount, toward)
            elif toward:
                yield TowardBag(self.backbone, model, rows, amount, [batch[member].stream for member in by_row])
            else:
                yield AwayFromBag(self.backbone, model, rows, amount)

    def _primers(self, batch: Sequence[Row], members: Sequence[int]) -> list[list[int]]:
        words: dict[int, list[str]] = {member: [] for member in members}
        for guide in self.guides:
            for member in guide.rows.tolist():
                words[member] += guide.primer(batch[member].stream)
        # Sorted, since the order of the guides depends on the batch.
        texts = ["".join(f" {word}" for word in sorted(own)) for own in words.values()]
        return [primer[:_PRIMER_TOKENS] for primer in self.backbone.encode(texts)]
