"""Steering toward a described attribute, or away from it, by classifier-free guidance under a KL budget."""

from collections.abc import Hashable, Sequence

import torch
from torch import Tensor

from pplm.spec.attributes.described import Described
from pplm.steering.adaptive import config
from pplm.steering.adaptive.fusion import budgeted_fusion
from pplm.steering.adaptive.guide import Guide
from pplm.steering.base import Group, PlainPass
from pplm.steering.guidance import SecondContext
from pplm.steering.sequence import uniforms
from pplm.steering.softmax import likeliest
from pplm.steering.subset import Subset


class ContrastGuide(Guide):
    """Raises the tokens that are likelier after the description than after a rival, less so as the evidence grows.

    Each sequence draws one of its attribute's rivals. Only the `members`, which have such an attribute, hold state.
    """

    runs_passes, order = True, 3

    def __init__(self, group: Group, models: Sequence[Described], amount: Tensor, toward: Sequence[bool]) -> None:
        super().__init__(group, models, amount, toward)
        self.members = Subset(amount.nonzero()[:, 0].tolist(), len(amount), amount.device)
        own, rivals = [], []
        for row in self.members.places:
            model, sequence = models[row], group.sequences[row]
            rival = model.rivals[int(uniforms(f"{sequence.stream}/rival", 1).item() * len(model.rivals))]
            own.append(model.context(sequence, model.description))
            rivals.append(model.context(sequence, rival))
        self.described, self.rival = SecondContext(group, own), SecondContext(group, rivals)
        self.evidence = amount.new_zeros(len(own))  # for the description, of the new tokens so far, in nats
        self.contrast = amount.new_zeros(len(own), group.backbone.vocabulary_size)  # what each next token would add

    def keep(self, rows: Sequence[int]) -> None:
        """Hold only these rows of the group, and the state of the members among them."""
        super().keep(rows)
        own = self.members.follow(rows)
        self.described.keep(own)
        self.rival.keep(own)
        self.evidence, self.contrast = self.evidence[own], self.contrast[own]

    def prepare(self, steps: list[int]) -> Hashable:
        own = [steps[row] for row in self.members.places]
        return (len(own), self.described.prepare(own), self.rival.prepare(own)) if own else None

    def take(self, tokens: Tensor) -> Tensor:
        if self.members:
            own = self.members.of(tokens)
            self.evidence += self.contrast.gather(1, own[:, None])[:, 0]
            self.described.feed(own)
            self.rival.feed(own)
        return super().take(tokens)

    def add_bias(self, plain: PlainPass, log_q: Tensor, logits: Tensor) -> None:
        if not self.members:
            return
        log_q, amount, toward = self.members.of(log_q), self.members.of(self.amount), self.members.of(self.sign) > 0
        described = self.described.log_probs()
        torch.sub(described, self.rival.log_probs(), out=self.contrast)
        tokens = likeliest(torch.maximum(described, log_q), min(config.SHORTLIST, log_q.shape[1]))[1]
        contrast, likely = self.contrast.gather(1, tokens), described.gather(1, tokens)
        plausible = likely > likely.amax(1, keepdim=True) - config.PLAUSIBLE_NATS
        push = torch.where(toward[:, None], contrast.where(plausible, contrast.clamp(max=0)), -contrast.clamp(min=0))

        done = (self.evidence / (config.CONTRAST_GOAL_NATS * amount)).clamp(0, 1) * toward
        share = amount * (1 - done * (1 - config.CONTRAST_LATE_SHARE))
        base = log_q.gather(1, tokens).log_softmax(-1)
        furthest = base + push * (share.sqrt() * config.CONTRAST_WEIGHT / config.MAX_WEIGHT)[:, None]
        fused = budgeted_fusion(furthest.log_softmax(-1), base, share * config.CONTRAST_BUDGET)
        logits[self.members.index[:, None], tokens] += fused - base
