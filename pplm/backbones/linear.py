"""Linear layers for frozen weights, on the fastest kernel at hand."""

import os
import platform
from typing import Any

import torch
from torch import Tensor, nn
from transformers.activations import NewGELUActivation
from transformers.pytorch_utils import Conv1D

# oneDNN picks its layout for a number of rows. It is fixed, so that rounding does not depend on earlier jobs.
_PACKED_FOR_ROWS = 64


class _PackedLinear(nn.Module):
    """The weight in oneDNN's blocked layout, which torch's default kernel rebuilds for every product."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__()
        self.packed = _pack(weight)
        self.offset = None if bias is None else bias.detach()
        self._transposed: Tensor | None = None

    def transposed(self) -> Tensor:
        """Packed at the first backward pass, so that unsteered work holds the weights once."""
        if self._transposed is None:
            self._transposed = _pack(self.packed.to_dense().T)
        return self._transposed

    def forward(self, inputs: Tensor) -> Tensor:
        if not inputs.requires_grad:
            return _product(inputs, self.packed, self.offset)
        outputs: Tensor = _PackedProduct.apply(inputs, self)  # type: ignore[no-untyped-call]
        return outputs


class _PackedProduct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, layer: _PackedLinear) -> Tensor:
        ctx.layer = layer
        return _product(inputs, layer.packed, layer.offset)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        return _product(gradients[0], ctx.layer.transposed(), None), None


def _pack(weight: Tensor) -> Tensor:
    # oneDNN and torch each keep a kernel for every number of rows met. At 1,024 of them, a long job's heap swells.
    for cache in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(cache, "64")
    packed: Tensor = torch.ops.mkldnn._reorder_linear_weight(weight.detach().contiguous(), _PACKED_FOR_ROWS)
    return packed


def _product(inputs: Tensor, packed: Tensor, bias: Tensor | None) -> Tensor:
    outputs: Tensor = torch.ops.mkldnn._linear_pointwise.default(inputs, packed, bias, "none", [], "")
    return outputs


def frozen_linear(weight: Tensor, bias: Tensor | None = None) -> nn.Module:
    """x ↦ x·weightᵀ + bias, differentiable in x."""
    x86 = platform.machine().lower() in ("x86_64", "amd64")
    if x86 and weight.is_cpu and weight.dtype == torch.float32 and torch.backends.mkldnn.is_available():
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
