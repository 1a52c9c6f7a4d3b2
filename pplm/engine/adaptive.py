"""`method: adaptive`: PPLM under a KL budget, with a fading bonus on a bag's words.

A row takes gradient steps only while it is short of its goal. After that the model stays on topic by itself.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from pplm.attributes.bag import add_bag_gradient
from pplm.attributes.progress import BagProgress
from pplm.backbones.protocol import Backbone, Cache, Probe
from pplm.engine.fusion import budgeted_fusion
from pplm.engine.perturbation import TINY, Method, PlainPass, kl_gradient, probabilities, through_softmax
from pplm.engine.rows import Row, column

STEPSIZE = 0.3
KL_SCALE = 0.01
# Budgets are in nats a token, and bonuses in logits, all at strength 1.
BAG_BUDGET = 0.3
HEAD_BUDGET = 0.8
EARLY_BONUS = 4.0
LATE_BONUS = 2.0
FINISHING_BONUS = 8.0
AWAY_PENALTY = 8.0
GOAL_WORDS = 2
RAMP_TOKENS = 6
FRAGMENT_SHARE = 0.5
GOAL_MARGIN = 3.0


class Adaptive(Method):
    def __init__(self, backbone: Backbone[Any], batch: Sequence[Row], members: Sequence[int], cache: Cache) -> None:
        super().__init__(backbone, batch, members, cache)
        self.strength = column((row.steering.strength for row in batch), backbone.device)
        # Weights share out a row's steering; only `strength` changes how much there is.
        heaviest = torch.stack([*self.bags.values(), *self.heads.values()]).abs().amax(0).clamp(min=TINY)
        self.bags = {bag: pull / heaviest for bag, pull in self.bags.items()}
        self.heads = {head: pull / heaviest for head, pull in self.heads.items()}
        self.progress = {bag: BagProgress(bag, len(batch)) for bag in self.bags}
        self.cached_rows = self.rows  # those that may yet take a step, and so are still in the perturbed cache

    def steer(self, plain: PlainPass) -> Tensor:
        if plain.step:
            for progress in self.progress.values():
                progress.advance(self.rows, plain.tokens)
        if not self.heads:
            self._keep_cached(torch.stack([pull != 0 for _, pull in self._bag_pulls(self.cached_rows)]).any(0))

        logits = plain.log_probs.clone()
        if len(self.cached_rows):
            logits[torch.searchsorted(self.rows, self.cached_rows)] = self._fused(plain.select(self.cached_rows))
        self._add_bonuses(logits)
        return logits.div_(self.temperature[self.rows, None])

    def keep(self, live: Tensor) -> None:
        self.rows = self.rows[live[self.rows]]
        self._keep_cached(live[self.cached_rows])

    def _keep_cached(self, flags: Tensor) -> None:
        at = flags.nonzero()[:, 0]
        if len(at) < len(flags):
            self.cached_rows, self.cache = self.cached_rows[at], self.cache.select(at)

    def _fused(self, plain: PlainPass) -> Tensor:
        """One gradient step, unless the carried perturbation fills the budget; then as much fusion as fits in it."""
        budget = self._budget(plain)
        if budget.any():
            probe = self.backbone.probe(self.cache, plain.tokens)
            probs = probabilities(probe.logits)
            stepping = (probs * (probs / plain.anchor).log_()).sum(-1) < budget
            gradient = probe.gradient(self._loss_gradient(probe, probs, plain), None)
            norms = gradient.norms()
            gradient.descend(torch.where(stepping & (norms > 0), STEPSIZE / (norms + TINY), 0))
        steered = self.backbone.logits(self.backbone.step(self.cache, plain.tokens)).log_softmax(-1)
        return budgeted_fusion(steered, plain.log_probs, budget)

    def _bag_pulls(self, rows: Tensor) -> list[tuple[BagProgress, Tensor]]:
        """Each bag's pull on these rows: none once a row has used enough of its words."""
        return [
            (progress, pull[rows] * ((pull[rows] < 0) | _is_short(progress, rows)))
            for progress, pull in zip(self.progress.values(), self.bags.values(), strict=True)
        ]

    def _head_pulls(self, plain: PlainPass) -> list[Tensor]:
        """Each head's pull on these rows: none while it is sure that the text is as wanted."""
        pooled = (plain.past_sum + plain.hidden) / (plain.past_count[:, None] + 1)
        return [
            pull[plain.rows] * (head.margin(pooled) * pull[plain.rows].sign() < GOAL_MARGIN)
            for head, pull in self.heads.items()
        ]

    def _budget(self, plain: PlainPass) -> Tensor:
        rows = plain.rows
        budgets = [
            BAG_BUDGET * pull.abs() * torch.where(pull > 0, _pressure(progress, rows), 1)
            for progress, pull in self._bag_pulls(rows)
        ]
        budgets += [HEAD_BUDGET * pull.abs() for pull in self._head_pulls(plain)]
        return torch.stack(budgets).amax(0) * self.strength[rows]

    def _loss_gradient(self, probe: Probe, probs: Tensor, plain: PlainPass) -> Tensor:
        rows = plain.rows
        gradient = kl_gradient(probs, plain.anchor, KL_SCALE)
        for progress, pull in self._bag_pulls(rows):
            tokens = torch.where(pull[:, None] < 0, progress.completing(rows), progress.wanted(rows))
            add_bag_gradient(gradient, probs, tokens, pull)
        gradient = through_softmax(gradient, probs)
        if self.heads:
            head_pulls = self._head_pulls(plain)

            def loss(ahead: Tensor) -> Tensor:
                pooled = (plain.past_sum + probe.hidden + ahead[:, 0]) / (plain.past_count[:, None] + 2)
                margins = [head.margin(pooled) * pull for head, pull in zip(self.heads, head_pulls, strict=True)]
                return -torch.stack(margins)

            # A head's gradient shrinks as the text grows. Give it a bag's size, so that weights mean the same for both.
            from_heads = through_softmax(self.head_gradient(plain, probs, 1, loss), probs)
            size = 2 * torch.stack(head_pulls).abs().sum(0) / from_heads.abs().sum(-1).clamp(min=TINY)
            gradient.addcmul_(from_heads, size[:, None])
        return gradient

    def _add_bonuses(self, logits: Tensor) -> None:
        rows = self.rows
        for bag, progress in self.progress.items():
            pull = (self.bags[bag] * self.strength)[rows, None]
            fading = torch.where(progress.words_used(rows) < GOAL_WORDS, EARLY_BONUS, LATE_BONUS)
            # A fragment also starts other words, so its probability overstates how well the bag's word would fit.
            share = torch.where(bag.forms.opens_with_fragment, FRAGMENT_SHARE, 1)
            opening = (fading * _pressure(progress, rows))[:, None] * share
            toward = torch.where(progress.begun(rows), FINISHING_BONUS, opening)
            tokens = torch.where(pull < 0, progress.completing(rows), progress.wanted(rows))
            sizes = torch.where(pull < 0, AWAY_PENALTY, toward) * (tokens >= 0)
            # Forms may share a token, which then gets the largest of their bonuses and not the sum.
            logits.addcmul_(torch.zeros_like(logits).scatter_reduce_(1, tokens.clamp(min=0), sizes, "amax"), pull)


def _is_short(progress: BagProgress, rows: Tensor) -> Tensor:
    """Whether each row has used too few of the bag's words, and has any left to use."""
    return (progress.words_used(rows) < GOAL_WORDS) & (progress.wanted(rows) >= 0).any(1)


def _pressure(progress: BagProgress, rows: Tensor) -> Tensor:
    """Falls to nothing after each of a bag's words and climbs back to 1, so that they do not come in strings."""
    return torch.where(progress.words_used(rows) > 0, progress.since_word[rows] / RAMP_TOKENS, 1).clamp(max=1)
