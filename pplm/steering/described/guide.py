"""Steering toward a described attribute, or away from it, by classifier-free guidance under a KL budget."""

from collections.abc import Sequence

import torch
from torch import Tensor

from pplm.steering.base import Group, PlainPass
from pplm.steering.described.model import Described
from pplm.steering.guidance import SecondContext
from pplm.steering.guides.base import Guide
from pplm.steering.guides.fusion import MAX_WEIGHT, SHORTLIST, budgeted_fusion
from pplm.steering.guides.resting import RestingWords
from pplm.steering.sequence import uniforms
from pplm.steering.softmax import likeliest
from pplm.steering.subset import Subset

WEIGHT = 5.5  # The most that log p(token | description) − log p(token | rival) is multiplied by.
BUDGET = 1.6  # Larger than a bag's, since it has no bonuses beside it.
GOAL_NATS = 13.0  # Guidance eases as the evidence nears this, or a text would repeat the description's words.
LATE_SHARE = 0.15  # What is left of it then. A style, unlike a topic, does not carry on by itself.
RESTING_SHARE = 0.75
PLAUSIBLE_NATS = 7.0  # A ratio of tiny probabilities is noise, so no token this far below the likeliest is helped.


class ContrastGuide(Guide):
    """Raises the tokens that are likelier after the description than after a rival, less so as the evidence grows.

    Each sequence draws one of its attribute's rivals. Only the `members`, which have such an attribute, hold state.
    """

    extra_caches, resting_share = 2, RESTING_SHARE

    def __init__(self, group: Group, models: Sequence[Described], amount: Tensor, toward: Sequence[bool]) -> None:
        super().__init__(group, models, amount, toward)
        self.members = Subset(amount.nonzero()[:, 0].tolist(), len(amount), amount.device)
        own, rivals = {}, {}
        for row in self.members.places:
            model, sequence = models[row], group.sequences[row]
            rival = model.rivals[int(uniforms(f"{sequence.stream}/rival", 1).item() * len(model.rivals))]
            own[row], rivals[row] = model.context(sequence, model.description), model.context(sequence, rival)
        self.described, self.rival = self.contexts = tuple(
            SecondContext(group, [contexts.get(row) for row in range(len(amount))]) for contexts in (own, rivals)
        )
        self._resting = RestingWords(group, [self.resting_share] * len(amount))
        self._resting.keep(self.members.places)
        self.evidence = amount.new_zeros(len(own))  # for the description, of the new tokens so far, in nats
        self.contrast = amount.new_zeros(len(own), group.backbone.vocabulary_size)  # what each next token would add

    def keep(self, rows: Sequence[int]) -> None:
        super().keep(rows)
        own = self.members.follow(rows)
        self.evidence, self.contrast = self.evidence[own], self.contrast[own]
        self._resting.keep(own)

    def take(self, tokens: Tensor) -> Tensor:
        if self.members:
            self.evidence += self.contrast.gather(1, self.members.of(tokens)[:, None])[:, 0]
        return super().take(tokens)

    def share(self, plain: PlainPass) -> Tensor:
        """How much of the weight and the budget each member gets now."""
        amount, toward = self.members.of(self.amount), self.members.of(self.sign) > 0
        done = (self.evidence / (GOAL_NATS * amount)).clamp(0, 1) * toward
        return amount * (1 - done * (1 - LATE_SHARE))

    def add_bias(self, plain: PlainPass, log_q: Tensor, logits: Tensor) -> None:
        if not self.members:
            return
        log_q, toward = self.members.of(log_q), self.members.of(self.sign) > 0
        described = self.described.log_probs()
        torch.sub(described, self.rival.log_probs(), out=self.contrast)
        tokens = likeliest(torch.maximum(described, log_q), min(SHORTLIST, log_q.shape[1]))[1]
        contrast, likely = self.contrast.gather(1, tokens), described.gather(1, tokens)
        plausible = likely > likely.amax(1, keepdim=True) - PLAUSIBLE_NATS
        plausible &= ~self._resting.among(tokens)
        push = torch.where(toward[:, None], contrast.where(plausible, contrast.clamp(max=0)), -contrast.clamp(min=0))

        share, base = self.share(plain), log_q.gather(1, tokens).log_softmax(-1)
        furthest = base + push * (share.sqrt() * WEIGHT / MAX_WEIGHT)[:, None]
        fused = budgeted_fusion(furthest.log_softmax(-1), base, share * BUDGET)
        logits[self.members.index[:, None], tokens] += fused - base
