"""Multinomial logistic regression, with its penalty chosen on examples that it did not fit."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, linear

_PENALTIES = (1.0, 0.3, 0.1, 0.03, 0.01, 0.003, 0.001)
_USUAL_PENALTY = 0.1
_ITERATIONS = 60
# A short beginning often does not show its text's label yet, so it counts for less.
_VIEW_WEIGHTS = (1.0, 0.5, 0.25, 0.125)
# Of the mean squared change in the logits between counterfactual texts: logit pairing (Garg et al. 2019).
_PAIRING = 3.0


def fit(
    views: Tensor,
    targets: Tensor,
    label_weights: Tensor,
    choosing: Tensor,
    raise_if_cancelled: Callable[[], None],
    shifts: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """The weight and bias of a head. views: [examples, views, hidden]; choosing: the examples that pick the penalty.

    shifts: changes to a pooled state that are to leave its logits as they are. [any, hidden].
    """
    mean, spread = views.mean((0, 1)), views.std((0, 1), correction=0).clamp(min=1e-6)
    scaled = (views - mean) / spread
    weight, bias = torch.zeros(len(label_weights), views.shape[2]), torch.zeros(len(label_weights))
    paired = torch.zeros(1, views.shape[2]) if shifts is None else shifts / spread

    best = (torch.inf, _USUAL_PENALTY)
    fitting = scaled[~choosing]
    for penalty in _PENALTIES if choosing.any() else ():
        weight, bias = _minimise(
            fitting, targets[~choosing], label_weights, penalty, paired, weight, bias, raise_if_cancelled
        )
        loss = cross_entropy(linear(scaled[choosing, 0], weight, bias), targets[choosing], label_weights).item()
        if loss > best[0]:
            break
        best = (loss, penalty)
    weight, bias = _minimise(scaled, targets, label_weights, best[1], paired, weight, bias, raise_if_cancelled)
    return weight / spread, bias - (weight / spread) @ mean


@torch.enable_grad()
def _minimise(
    views: Tensor,
    targets: Tensor,
    label_weights: Tensor,
    penalty: float,
    shifts: Tensor,
    weight: Tensor,
    bias: Tensor,
    raise_if_cancelled: Callable[[], None],
) -> tuple[Tensor, Tensor]:
    weight, bias = weight.clone().requires_grad_(), bias.clone().requires_grad_()
    optimiser = torch.optim.LBFGS([weight, bias], max_iter=_ITERATIONS, history_size=20, line_search_fn="strong_wolfe")
    shares = (label_weights[targets, None] * torch.tensor(_VIEW_WEIGHTS)).flatten()
    shares, every_target = shares / shares.sum(), targets.repeat_interleave(views.shape[1])

    def loss() -> Tensor:
        raise_if_cancelled()
        optimiser.zero_grad()
        losses = cross_entropy(linear(views.flatten(0, 1), weight, bias), every_target, reduction="none")
        total = losses @ shares + penalty / 2 * weight.square().sum()
        total = total + _PAIRING * linear(shifts, weight).square().mean()
        total.backward()
        return total

    optimiser.step(loss)
    return weight.detach(), bias.detach()
