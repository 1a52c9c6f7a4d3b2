"""Geometric-mean fusion whose weight is as large as a KL budget allows."""

import torch
from torch import Tensor

MAX_WEIGHT = 2.0
_WEIGHTS_TRIED = 64
_TOKENS_COUNTED = 256


def budgeted_fusion(steered: Tensor, plain: Tensor, budget: Tensor) -> Tensor:
    """p^w · q^(1 − w) as logits, for each row's largest w that keeps it within `budget` nats of q.

    steered, plain: log p and log q, [rows, vocabulary]; budget: [rows].
    """
    likely = steered.maximum(plain).topk(min(_TOKENS_COUNTED, plain.shape[1]), sorted=False).indices
    log_p, log_q = steered.gather(1, likely)[:, None], plain.gather(1, likely)[:, None]
    spacing = MAX_WEIGHT / _WEIGHTS_TRIED
    weights = torch.arange(1, _WEIGHTS_TRIED + 1, device=plain.device)[:, None] * spacing
    fused = (log_q + weights * (log_p - log_q)).log_softmax(-1)  # [rows, weights, tokens]
    costs = (fused.exp() * (fused - log_q.log_softmax(-1))).sum(-1)
    # The divergence grows with the weight, so the weights that fit come first.
    weight = (costs < budget[:, None]).sum(1) * spacing * (budget > 0)
    return plain.lerp(steered, weight[:, None])
