"""Products with int8 weights.

Each row of a weight and each row of the inputs has a scale of its own, so a row's result never depends on its batch.
A few channels of a language model are far larger than the rest, and would leave the others no precision. So inputs and
weights are both turned by a Hadamard matrix H, which spreads each channel over a block: x·Wᵀ = (xH)·(WH)ᵀ (QuaRot).
"""

import math
from abc import ABC, abstractmethod
from functools import cache, cached_property
from typing import Any, Protocol

import torch
from torch import Tensor

from pplm.models import operators
from pplm.models.int8.kernels import BLOCK, Array, round_rows
from pplm.models.linear import CAN_PACK, PACKED_FOR_ROWS

_LARGEST = 127
_TINY = 1e-30
_ROWS_A_PIECE = 4096  # of a weight, while it is in float32
# oneDNN compiles a kernel for each number of rows that it meets.
_ROW_STEP = 8


class Product(Protocol):
    nbytes: int

    def __call__(self, inputs: Tensor) -> Tensor:
        """inputs · weightᵀ. inputs: [rows, features]."""

    def weight(self) -> Tensor:
        """The weight as rounded, in float32."""

    def backward(self, gradient: Tensor) -> Tensor:
        """gradient · weight. gradient: [rows, outputs]."""


def int8_product(weight: Tensor, device: torch.device) -> Product:
    """The product with this weight, on the fastest kernel that the device has."""
    if not has_int8_kernel(device):
        return WeightOnlyProduct(*_quantized(weight, device))
    kernel = FbgemmProduct if activation_bits() == 7 and operators.has_fbgemm() else OnednnProduct
    return kernel(*_quantized(weight, device))


def has_int8_kernel(device: torch.device) -> bool:
    return CAN_PACK and device.type == "cpu"


class PackedProduct(ABC):
    """Integer products on a CPU, with the weight in a library's own layout."""

    def __init__(self, codes: Tensor, scales: Tensor, bits: int) -> None:
        self.nbytes, self._scales = codes.nbytes, scales
        self._hadamard = _hadamard(codes.shape[1], codes.device)
        # Inputs in [−1, 1] become unsigned codes around a middle one, whose share the bias takes out again.
        middle = 2 ** (bits - 1)
        self._middle, self._units = float(middle), scales / (middle - 1)
        self._bias = -middle * codes.sum(1, dtype=torch.int32) * self._units

    def __call__(self, inputs: Tensor) -> Tensor:
        outputs, scales = self.unscaled(inputs)
        return outputs[: len(scales)].mul_(torch.from_numpy(scales)[:, None])

    @abstractmethod
    def unscaled(self, inputs: Tensor) -> tuple[Tensor, Array]:
        """The product before each row is multiplied by its scale, and those scales. It may have a few more rows."""

    @abstractmethod
    def _codes(self) -> Tensor:
        """The weight's, out of the library's layout."""

    def weight(self) -> Tensor:
        return _restored(self._codes(), self._scales)

    @cached_property
    def transposed(self) -> Any:
        """Packed at the first backward pass, so that unsteered work holds the weights once."""
        return int8_product(self.weight().T, self._scales.device)

    def backward(self, gradient: Tensor) -> Tensor:
        inputs: Tensor = self.transposed(gradient)
        return inputs

    def _round(self, inputs: Tensor, codes: Tensor) -> Array:
        """Write the inputs' codes, and return each row's scale."""
        turns = inputs.shape[1] % BLOCK == 0  # the kernel knows only whole blocks
        inputs = inputs.contiguous() if turns else _turned(inputs, self._hadamard)
        return round_rows(inputs.detach().numpy(), turns, self._middle, codes.numpy())


class OnednnProduct(PackedProduct):
    """The fastest with AMX or VNNI."""

    def __init__(self, codes: Tensor, scales: Tensor, bits: int | None = None) -> None:
        super().__init__(codes, scales, bits or activation_bits())
        self._packed = operators.pack_int8_weight(codes, PACKED_FOR_ROWS)
        self._zeros = torch.zeros_like(scales, dtype=torch.long)

    def unscaled(self, inputs: Tensor) -> tuple[Tensor, Array]:
        rows, features = inputs.shape
        codes = inputs.new_empty(rows if rows < _ROW_STEP else rows + -rows % _ROW_STEP, features, dtype=torch.uint8)
        scales = self._round(inputs, codes)
        return operators.packed_int8_linear(codes, self._packed, self._units, self._zeros, self._bias), scales

    def _codes(self) -> Tensor:
        return self._packed.to_dense().T


class FbgemmProduct(PackedProduct):
    """For CPUs without VNNI. There oneDNN packs the weight anew for each product, which is slow for a small batch."""

    def __init__(self, codes: Tensor, scales: Tensor) -> None:
        super().__init__(codes, scales, bits=7)
        self._packed = operators.pack_fbgemm_weight(codes, self._units, self._bias)

    def unscaled(self, inputs: Tensor) -> tuple[Tensor, Array]:
        codes = inputs.new_empty(inputs.shape)
        scales = self._round(inputs, codes)
        return operators.fbgemm_linear(codes, self._packed), scales

    def _codes(self) -> Tensor:
        return operators.unpack_fbgemm_weight(self._packed)


class WeightOnlyProduct:
    """For devices with no int8 kernel in torch. The weight is widened for each product, so it only saves memory."""

    def __init__(self, codes: Tensor, scales: Tensor) -> None:
        self.nbytes, self._codes, self._scales = codes.nbytes, codes, scales
        self._hadamard = _hadamard(codes.shape[1], codes.device)

    def __call__(self, inputs: Tensor) -> Tensor:
        return (_turned(inputs, self._hadamard) @ self._codes.float().T).mul_(self._scales)

    def weight(self) -> Tensor:
        return _restored(self._codes, self._scales)

    def backward(self, gradient: Tensor) -> Tensor:
        return _turned((gradient * self._scales) @ self._codes.float(), self._hadamard)


@cache
def activation_bits() -> int:
    """8 where the kernel's sums are exact. Without VNNI it adds pairs in 16 bits, which only 7-bit inputs fit."""
    codes = torch.full((PACKED_FOR_ROWS, 64), _LARGEST, dtype=torch.int8, device="cpu")
    largest, ones = torch.full_like(codes, 255, dtype=torch.uint8), torch.ones_like(codes[:, 0], dtype=torch.float32)
    packed = operators.pack_int8_weight(codes, PACKED_FOR_ROWS)
    sums = operators.packed_int8_linear(largest, packed, ones, (0 * ones).long(), 0 * ones)
    return 8 if bool((sums == 255 * _LARGEST * 64).all()) else 7


def _quantized(weight: Tensor, device: torch.device) -> tuple[Tensor, Tensor]:
    """The turned weight as int8 codes, and each row's scale."""
    codes, scales = [], []
    for piece in weight.detach().split(_ROWS_A_PIECE):
        turned = _turned(piece.to(device, torch.float32), _hadamard(weight.shape[1], device))
        scales.append(turned.abs().amax(1).clamp_(min=_TINY) / _LARGEST)
        codes.append(turned.div_(scales[-1][:, None]).round_().to(torch.int8))
    return torch.cat(codes), torch.cat(scales)


def _restored(codes: Tensor, scales: Tensor) -> Tensor:
    return _turned(codes.contiguous() * scales[:, None], _hadamard(codes.shape[1], codes.device))


def _turned(rows: Tensor, hadamard: Tensor) -> Tensor:
    return (rows.reshape(-1, len(hadamard)) @ hadamard).view(rows.shape)


@cache
def _hadamard(features: int, device: torch.device) -> Tensor:
    """The largest block that divides the features. It is its own inverse."""
    matrix = torch.ones(1, 1, dtype=torch.float32, device=device)
    while len(matrix) < math.gcd(features, BLOCK):
        matrix = torch.kron(matrix, matrix.new_tensor([[1, 1], [1, -1]]) / math.sqrt(2))
    return matrix
