"""The softmax over the vocabulary and its gradient, rounded as the published script's were.

A head's normalised steps blow up the last bits of these two sums. The script's outputs come from a CPU that added them
up in eight lanes. Sixteen lanes, as with AVX-512, or an exact sum move a probability by 6e-4.
"""

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, hardshrink, pad

_LANES = 8
# A CPU crawls on denormal numbers, so nothing that small is kept.
_LEAST = 1e-26


def probabilities(logits: Tensor, in_lanes: bool = False) -> Tensor:
    if not in_lanes:
        return logits.softmax(-1).clamp_(min=_LEAST)
    weights = (logits - logits.amax(-1, keepdim=True)).clamp_(min=-70).exp_()
    return weights.mul_(1 / _sum_in_lanes(weights)).clamp_(min=_LEAST)


def through_softmax(at_probs: Tensor, probs: Tensor, in_lanes: bool) -> Tensor:
    """A gradient with respect to p, as one with respect to the logits: p ⊙ (g − Σ p·g)."""
    if in_lanes:
        return hardshrink(probs * (at_probs - _sum_in_lanes(probs * at_probs)), 1e-30)
    at_logits: Tensor = torch.ops.aten._softmax_backward_data(at_probs, probs, -1, probs.dtype)
    return at_logits


def _sum_in_lanes(values: Tensor) -> Tensor:
    """embedding_bag is the one kernel that adds rows in order, in float32, on any CPU."""
    table = pad(values, (0, -values.shape[1] % _LANES)).view(-1, _LANES)
    bags = torch.arange(len(table), device=values.device).view(len(values), -1)
    return embedding_bag(bags, table, mode="sum").sum(1, keepdim=True)
