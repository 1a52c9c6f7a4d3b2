"""Linear layers for frozen weights, on the fastest kernel at hand."""

import platform
from collections.abc import Callable
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn
from transformers.activations import NewGELUActivation
from transformers.pytorch_utils import Conv1D

from pplm.models.operators import has_widening_product, pack_weight, packed_linear

# oneDNN picks its layout for a number of rows. It is fixed, so that rounding does not depend on earlier jobs.
PACKED_FOR_ROWS = 64
CAN_PACK = platform.machine().lower() in ("x86_64", "amd64") and torch.backends.mkldnn.is_available()
Linear = Callable[[Tensor], Tensor]


class Differentiable(torch.autograd.Function):
    """A product whose kernel has no backward pass."""

    @staticmethod
    def forward(ctx: Any, inputs: Tensor, product: Linear, transposed: Linear) -> Tensor:
        ctx.transposed = transposed
        return product(inputs).detach()  # no longer a view, so a model may change it in place

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        return ctx.transposed(gradients[0]), None, None


class _PackedLinear(nn.Module):
    """The weight in oneDNN's blocked layout, which torch's default kernel rebuilds for every product."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__()
        self.packed = pack_weight(weight, PACKED_FOR_ROWS)
        self.offset = None if bias is None else bias.detach()

    @cached_property
    def _transposed(self) -> Tensor:
        """Packed at the first backward pass, so that unsteered work holds the weights once."""
        return pack_weight(self.packed.to_dense().T, PACKED_FOR_ROWS)

    def forward(self, inputs: Tensor) -> Tensor:
        if not inputs.requires_grad:
            return self._product(inputs)
        outputs: Tensor = Differentiable.apply(inputs, self._product, self._backward)  # type: ignore[no-untyped-call]
        return outputs

    def _product(self, inputs: Tensor) -> Tensor:
        return packed_linear(inputs, self.packed, self.offset)

    def _backward(self, gradient: Tensor) -> Tensor:
        return packed_linear(gradient, self._transposed, None)


class _WideningLinear:
    """A float32 result from a 16-bit weight, with no float32 copy of it unless a gradient is taken."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        self._weight, self._bias = weight, bias

    @cached_property
    def _wide(self) -> Tensor:
        return self._weight.float()

    def __call__(self, inputs: Tensor) -> Tensor:
        outputs: Tensor = Differentiable.apply(inputs, self._product, lambda gradient: gradient @ self._wide)  # type: ignore[no-untyped-call]
        return outputs

    def _product(self, inputs: Tensor) -> Tensor:
        rows = inputs.reshape(-1, inputs.shape[-1]).to(self._weight.dtype)
        outputs = torch.mm(rows, self._weight.T, out_dtype=torch.float32).view(*inputs.shape[:-1], -1)
        return outputs if self._bias is None else outputs.add_(self._bias)


def float32_linear(weight: Tensor, bias: Tensor | None) -> Linear:
    """An output layer. GPT-2's logits lie near −100, where bfloat16 counts in halves."""
    if has_widening_product(weight):
        return _WideningLinear(weight, bias)
    return frozen_linear(weight.float(), None if bias is None else bias.float())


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
