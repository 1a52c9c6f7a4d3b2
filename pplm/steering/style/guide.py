"""Steering by a style: the model reads each text under the fitted cache too, and the two distributions are fused."""

from collections.abc import Sequence

import torch
from torch import Tensor

from pplm.steering.base import Group, PlainPass
from pplm.steering.guidance import SecondContext
from pplm.steering.guides.base import Guide
from pplm.steering.style.model import Style, styled_context

# Of a token's contrast, past the style itself or away from it, since a ratio of tiny probabilities is noise.
_MOST_NATS = 2.0


class StyleGuide(Guide):
    """For an amount of 1, a text is drawn from the fitted cache alone."""

    extra_caches = 1

    def __init__(self, group: Group, models: Sequence[Style], amount: Tensor, toward: Sequence[bool]) -> None:
        super().__init__(group, models, amount, toward)
        rows = zip(group.sequences, amount.tolist(), strict=True)
        contexts = [styled_context(group.backbone, each) if own else None for each, own in rows]
        self.contexts = (SecondContext(group, contexts, [model.delta for model in models]),)

    def add_bias(self, plain: PlainPass, log_q: Tensor, logits: Tensor) -> None:
        if not (members := (styled := self.contexts[0]).members):
            return
        contrast, weight = styled.log_probs() - members.of(log_q), members.of(self.amount)[:, None].sqrt()
        beyond = (weight - 1).clamp(min=0) * contrast.clamp(-_MOST_NATS, _MOST_NATS)
        toward, away = weight.clamp(max=1) * contrast + beyond, -weight * contrast.clamp(0, _MOST_NATS)
        logits.index_add_(0, members.index, torch.where(members.of(self.sign)[:, None] > 0, toward, away))
