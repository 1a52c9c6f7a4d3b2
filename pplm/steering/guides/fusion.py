"""The geometric mean fusion of the paper's section 3.3, with a weight that is as large as a KL budget allows."""

import torch
from torch import Tensor

SHORTLIST = 64  # Only so many of the likeliest tokens are fused, which spares a product with the whole vocabulary.
MAX_WEIGHT = 2.0  # The fusion may go past the perturbed distribution, where a small step leaves the budget unspent.
_WEIGHTS_TRIED = 64  # All at once, since a search would have to wait for the device.


def divergence(log_p: Tensor, log_q: Tensor) -> Tensor:
    """KL(p‖q) over the last dimension."""
    return (log_p.exp() * (log_p - log_q)).sum(-1)


def budgeted_fusion(log_p: Tensor, log_q: Tensor, budget: Tensor) -> Tensor:
    """log of p^w · q^(1 − w), normalised, for each row's largest w that keeps it within `budget` nats of q.

    log_p, log_q: [rows, tokens]; budget: [rows].
    """
    spacing = MAX_WEIGHT / _WEIGHTS_TRIED
    weights = torch.arange(1, _WEIGHTS_TRIED + 1, device=log_q.device)[:, None] * spacing
    tried = log_q[:, None].lerp(log_p[:, None], weights).log_softmax(-1)  # [rows, weights, tokens]
    # The divergence grows with the weight, so the weights that fit come first.
    weight = (divergence(tried, log_q[:, None]) < budget[:, None]).sum(1) * spacing * (budget > 0)
    return log_q.lerp(log_p, weight[:, None]).log_softmax(-1)
