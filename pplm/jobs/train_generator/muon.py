"""Muon (Jordan et al. 2024): momentum made nearly orthogonal. A small Transformer learns much sooner with it."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

_MOMENTUM = 0.95
_WEIGHT_DECAY = 0.01
_NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)
_ROUNDS = 5
_SIZE = 0.2  # of an update's entries, which is AdamW's, so that one learning rate serves both


class Muon(torch.optim.Optimizer):
    """The Muon optimizer, for matrices. torch's own always works in bfloat16, which many CPUs only emulate."""

    def __init__(self, weights: Iterable[Tensor], dtype: torch.dtype) -> None:
        super().__init__([{"params": list(weights)}], {"lr": 0.0})
        self._dtype = dtype

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        (group,) = self.param_groups
        for weight in (each for each in group["params"] if each.grad is not None):
            momentum = self.state[weight].setdefault("momentum", torch.zeros_like(weight))
            momentum.lerp_(weight.grad, 1 - _MOMENTUM)
            update = orthogonalised(weight.grad.lerp(momentum, _MOMENTUM).to(self._dtype))
            weight.mul_(1 - group["lr"] * _WEIGHT_DECAY)
            weight.sub_(update, alpha=group["lr"] * _SIZE * max(weight.shape) ** 0.5)


def orthogonalised(matrix: Tensor) -> Tensor:
    """The matrix with its singular values brought near 1."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    (a, b, c), matrix = _NEWTON_SCHULZ, matrix / matrix.norm().clamp(min=1e-7)
    for _ in range(_ROUNDS):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=b, alpha=c), matrix, beta=a)
    return matrix
