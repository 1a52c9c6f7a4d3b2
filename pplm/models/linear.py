"""Linear layers for frozen weights, on the fastest kernel at hand."""

import platform
from typing import Any

import torch
from torch import Tensor, nn
from transformers.activations import NewGELUActivation
from transformers.pytorch_utils import Conv1D

from pplm.models.operators import pack_weight, packed_linear

# oneDNN picks its layout for a number of rows. It is fixed, so that rounding does not depend on earlier jobs.
PACKED_FOR_ROWS = 64
CAN_PACK = platform.machine().lower() in ("x86_64", "amd64") and torch.backends.mkldnn.is_available()


class _PackedLinear(nn.Module):
    """The weight in oneDNN's blocked layout, which torch's default kernel rebuilds for every product."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__()
        self.packed = pack_weight(weight, PACKED_FOR_ROWS)
        self.offset = None if bias is None else bias.detach()
        self._transposed: Tensor | None = None

    def transposed(self) -> Tensor:
        """The weight's transpose, packed at the first backward pass, so that unsteered work holds the weights once."""
        if self._transposed is None:
            self._transposed = pack_weight(self.packed.to_dense().T, PACKED_FOR_ROWS)
        return self._transposed

    def forward(self, inputs: Tensor) -> Tensor:
        if not inputs.requires_grad:
            return packed_linear(inputs, self.packed, self.offset)
        outputs: Tensor = _PackedProduct.apply(inputs, self)  # type: ignore[no-untyped-call]
        return outputs


class _PackedProduct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, layer: _PackedLinear) -> Tensor:
        ctx.layer = layer
        return packed_linear(inputs, layer.packed, layer.offset)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        return packed_linear(gradients[0], ctx.layer.transposed(), None), None


def frozen_linear(weight: Tensor, bias: Tensor | None = None) -> nn.Module:
    """x ↦ x·weightᵀ + bias, differentiable in x."""
    if CAN_PACK and weight.is_cpu and weight.dtype == torch.float32:
        return _PackedLinear(weight, bias)
    layer = nn.Linear(weight.shape[1], weight.shape[0], bias=False, device="meta")
    layer.weight = nn.Parameter(weight, requires_grad=False)
    if bias is not None:
        layer.bias = nn.Parameter(bias, requires_grad=False)
    return layer


def freeze_layers(model: nn.Module) -> None:
    """Replace each layer that has a faster equal."""
    for parent in list(model.modules()):
        for name, layer in parent.named_children():
            if type(layer) is nn.Linear:
                setattr(parent, name, frozen_linear(layer.weight, layer.bias))
            elif type(layer) is Conv1D:
                setattr(parent, name, frozen_linear(layer.weight.T, layer.bias))
            elif type(layer) is NewGELUActivation:
                setattr(parent, name, nn.GELU("tanh"))
