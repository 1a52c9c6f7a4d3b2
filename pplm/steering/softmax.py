"""Operations over the whole vocabulary: the softmax, its gradient, and the likeliest tokens.

`in_lanes` rounds as the published script did, since a head's normalised steps blow up the last bits of these sums.
The script's outputs come from a CPU that added them up in eight lanes. Sixteen lanes, as with AVX-512, or an exact sum
move a probability by 6e-4.
"""

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, hardshrink, pad

from pplm.models.operators import softmax_backward

_LANES = 8
_BLOCK = 32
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
    return softmax_backward(at_probs, probs)


def likeliest(logits: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """`topk`, several times faster on a large vocabulary: the best tokens lie in the blocks with the best maxima."""
    rows, size = logits.shape
    if size < 8 * count * _BLOCK:
        return logits.topk(count)
    blocks = size // _BLOCK
    best = logits[:, : blocks * _BLOCK].unflatten(1, (_BLOCK, blocks)).amax(1).topk(count, sorted=False).indices
    within = (best[:, None] + blocks * torch.arange(_BLOCK, device=best.device)[:, None]).flatten(1)
    tokens = torch.cat([within, torch.arange(blocks * _BLOCK, size, device=best.device).expand(rows, -1)], 1)
    top, at = logits.gather(1, tokens).topk(count)
    return top, tokens.gather(1, at)


def _sum_in_lanes(values: Tensor) -> Tensor:
    """Each row's sum. embedding_bag is the one kernel that adds rows in order, in float32, on any CPU."""
    table = pad(values, (0, -values.shape[1] % _LANES)).view(-1, _LANES)
    bags = torch.arange(len(table), device=values.device).view(len(values), -1)
    return embedding_bag(bags, table, mode="sum").sum(1, keepdim=True)
