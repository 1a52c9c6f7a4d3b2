"""Gives a model int8 layers that a gradient passes through."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from pplm.models.int8.products import int8_product
from pplm.models.linear import Differentiable

# Layers that read the same input. One product serves them all, and the input is rounded once.
_SIBLINGS = (("q_proj", "k_proj", "v_proj"), ("gate_proj", "up_proj"))
_PLAIN_LAYERS = ("Linear", "Conv1D", "FalconLinear")  # Other subclasses of Linear do more than multiply.
# Rounding would change a router's choice of experts, and a narrow layer saves nothing.
_ROUTERS = ("router", "gate")
_FEWEST_OUTPUTS = 32


class Int8Linear(nn.Module):
    def __init__(self, weights: Sequence[Tensor], bias: Tensor | None, device: torch.device) -> None:
        """weights: of the layers whose outputs it makes side by side."""
        super().__init__()
        self.originals, self.is_rounding = [each.detach() for each in weights], True
        weight = torch.cat(self.originals) if len(weights) > 1 else weights[0]
        self.out_features, self.in_features = weight.shape
        self.product = int8_product(weight, device)
        self.bias = None if bias is None else bias.detach().to(device, torch.float32, copy=True)

    @property
    def weight(self) -> Tensor:
        """For the few models that read a layer's weight themselves."""
        return self.product.weight()

    def backward(self, gradient: Tensor) -> Tensor:
        """The inputs' gradient, given that of the outputs."""
        inputs = self.product.backward(gradient.reshape(-1, self.out_features))
        return inputs.view(*gradient.shape[:-1], self.in_features)

    def forward(self, inputs: Tensor) -> Tensor:
        rows = inputs.reshape(-1, self.in_features)
        outputs: Tensor
        if not self.is_rounding:
            outputs = torch.cat([rows @ each.to(rows).T for each in self.originals], 1)
            outputs = outputs if self.bias is None else outputs + self.bias
        elif rows.requires_grad:
            outputs = Differentiable.apply(rows, self.product, self.product.backward)  # type: ignore[no-untyped-call]
            outputs = outputs if self.bias is None else outputs + self.bias
        else:
            outputs = self.product(rows) if self.bias is None else self.product(rows).add_(self.bias)
        return outputs.view(*inputs.shape[:-1], self.out_features)


class _Fused(nn.Module):
    """Sibling layers as one. Each share of the outputs waits here until its layer is called with the same input."""

    def __init__(self, layers: Sequence[nn.Linear], device: torch.device) -> None:
        super().__init__()
        self.sizes = [layer.out_features for layer in layers]
        biases: list[Tensor] = [
            layer.weight.new_zeros(layer.out_features) if layer.bias is None else layer.bias for layer in layers
        ]
        bias = torch.cat(biases) if any(layer.bias is not None for layer in layers) else None
        self.whole = Int8Linear([layer.weight for layer in layers], bias, device)
        self._waiting: dict[int, tuple[Tensor, Tensor]] = {}

    def share(self, inputs: Tensor, at: int) -> Tensor:
        source, outputs = self._waiting.pop(at, (None, inputs))
        if source is not inputs:
            # The shares do not overlap, so a model may change one in place, which a plain split would forbid.
            shares = self.whole(inputs).unsafe_split_with_sizes(self.sizes, -1)
            self._waiting.update((other, (inputs, share)) for other, share in enumerate(shares) if other != at)
            outputs = shares[at]
        return outputs


class _Sibling(nn.Module):
    def __init__(self, fused: _Fused, at: int) -> None:
        super().__init__()
        self.fused, self._at = fused, at

    @property
    def weight(self) -> Tensor:
        return torch.split(self.fused.whole.weight, self.fused.sizes)[self._at]

    def forward(self, inputs: Tensor) -> Tensor:
        return self.fused.share(inputs, self._at)


class Int8Output(nn.Module):
    """The output layer. What all tokens' vectors have in common stays in float32, and the rest has equal columns.

    GPT-2's hidden state is huge in just the channels where its tokens hardly differ, which plain rounding would drown.
    The backward pass is in float32, since rounding would take the many unlikely tokens out of a softmax's gradient.
    """

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__()
        self._weight = weight.detach().float()
        spread, self._mean = torch.std_mean(self._weight, 0)
        self._spread = spread.clamp(min=1e-6)
        self.layer = Int8Linear([(self._weight - self._mean).div_(self._spread)], bias, weight.device)
        forget_originals(self)

    def forward(self, hidden: Tensor) -> Tensor:
        logits: Tensor = Differentiable.apply(hidden, self._logits, lambda gradient: gradient @ self._weight)  # type: ignore[no-untyped-call]
        return logits

    def _logits(self, hidden: Tensor) -> Tensor:
        logits: Tensor = self.layer(hidden * self._spread)
        return logits.add_((hidden * self._mean).sum(-1, keepdim=True))


@torch.no_grad()
def quantize(model: Any, device: torch.device) -> Any:
    """The model on the device, with int8 linear layers and all else in float32. Its output layer is left as it is.

    The layers are converted one by one, so the whole model is never held in float32. They refer to their original
    weights until `forget_originals`.
    """
    output = model.get_output_embeddings()
    for parent in list(model.modules()):
        for names in _SIBLINGS:
            layers = [getattr(parent, name, None) for name in names]
            siblings = [layer for layer in layers if type(layer) is nn.Linear]
            if len(siblings) == len(names) and len({layer.in_features for layer in siblings}) == 1:
                fused = _Fused(siblings, device)
                for at, name in enumerate(names):
                    setattr(parent, name, _Sibling(fused, at))
        for name, layer in parent.named_children():
            if type(layer).__name__ in _PLAIN_LAYERS and layer is not output and name not in _ROUTERS:
                weight = layer.weight.T if type(layer) is Conv1D else layer.weight
                if len(weight) >= _FEWEST_OUTPUTS:
                    setattr(parent, name, Int8Linear([weight], layer.bias, device))
    # Copied even where they are float32 already, so that the checkpoint's file is no longer mapped.
    for parameter in model.parameters():
        parameter.data = parameter.data.to(device, torch.float32, copy=True)
    return model.to(device, torch.float32)


def quantized_bytes(model: nn.Module) -> int:
    """The size of a model's int8 weights, which are not among its parameters."""
    return sum(layer.product.nbytes for layer in _int8_layers(model))


@contextmanager
def unrounded(model: nn.Module) -> Iterator[None]:
    """Within it, the model computes in float32 with its original weights."""
    layers = _int8_layers(model)
    try:
        for layer in layers:
            layer.is_rounding = False
        yield
    finally:
        for layer in layers:
            layer.is_rounding = True


def forget_originals(model: nn.Module) -> None:
    for layer in _int8_layers(model):
        layer.originals = []


def _int8_layers(model: nn.Module) -> list[Int8Linear]:
    return [layer for layer in model.modules() if isinstance(layer, Int8Linear)]
