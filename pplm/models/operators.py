"""torch's private operators. It may change them in any release, so no other module calls one."""

import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor


def pack_weight(weight: Tensor, rows: int) -> Tensor:
    """A float32 weight in oneDNN's blocked layout, chosen for products with so many rows."""
    packed: Tensor = torch.ops.mkldnn._reorder_linear_weight(weight.detach().contiguous(), rows)
    return packed


def packed_linear(inputs: Tensor, packed: Tensor, bias: Tensor | None) -> Tensor:
    """inputs · weightᵀ + bias, for a weight from `pack_weight`. It has no backward pass."""
    outputs: Tensor = torch.ops.mkldnn._linear_pointwise.default(inputs, packed, bias, "none", [], "")
    return outputs


def softmax_backward(at_probs: Tensor, probs: Tensor) -> Tensor:
    """A gradient with respect to p = softmax(logits), as one with respect to the logits, in one kernel."""
    at_logits: Tensor = torch.ops.aten._softmax_backward_data(at_probs, probs, -1, probs.dtype)
    return at_logits


def pack_int8_weight(weight: Tensor, rows: int) -> Tensor:
    """An int8 weight in oneDNN's blocked layout. Its `to_dense()` is the weight's transpose."""
    packed: Tensor = torch.ops.onednn.qlinear_prepack(weight.contiguous(), [rows, weight.shape[1]])
    return packed


def packed_int8_linear(inputs: Tensor, packed: Tensor, scales: Tensor, zeros: Tensor, bias: Tensor) -> Tensor:
    """(inputs · weightᵀ) × scales + bias in float32, for uint8 inputs. zeros: the weight's zero points."""
    outputs: Tensor = torch.ops.onednn.qlinear_pointwise.default(
        inputs, 1.0, 0, packed, scales, zeros, bias, 1.0, 0, torch.float32, "none", [], ""
    )
    return outputs


def has_fbgemm() -> bool:
    """torch has deprecated the quantized tensors through which FBGEMM takes a weight."""
    return hasattr(torch, "_make_per_channel_quantized_tensor") and torch.backends.quantized.engine in ("x86", "fbgemm")


def pack_fbgemm_weight(weight: Tensor, scales: Tensor, bias: Tensor) -> Any:
    """An int8 weight in FBGEMM's blocked layout, with its rows' scales and the bias."""
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        zeros = torch.zeros_like(scales, dtype=torch.long)
        quantized = torch._make_per_channel_quantized_tensor(weight.contiguous(), scales.double(), zeros, 0)
    return torch.ops.quantized.linear_prepack(quantized, bias)


def unpack_fbgemm_weight(packed: Any) -> Tensor:
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        weight: Tensor = torch.ops.quantized.linear_unpack(packed)[0].int_repr()
    return weight


def fbgemm_linear(inputs: Tensor, packed: Any) -> Tensor:
    """(inputs · weightᵀ) × scales + bias, for float32 inputs that are whole numbers from 0 to 127."""
    outputs: Tensor = torch.ops.quantized.linear_with_input_q_dq_qweight_dq_output_fp32.default(inputs, 1.0, 0, packed)
    return outputs


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """For fixed shapes. No kernel is chosen by timing it, which would vary the rounding."""
    from torch._inductor import list_options

    return torch.compile(
        function, dynamic=False, options={"deterministic": True} if "deterministic" in list_options() else None
    )


def many_compilations() -> AbstractContextManager[Any]:
    """Within it, there is room for every shape of every model. torch gives up on a function after eight."""
    from torch._dynamo import config

    patch: AbstractContextManager[Any] = config.patch(cache_size_limit=1024, accumulated_cache_size_limit=1024)
    return patch


def has_widening_product(weight: Tensor) -> bool:
    """Whether `torch.mm` can give a float32 result of this 16-bit weight."""
    if not (weight.is_cuda and torch.version.cuda and weight.itemsize == 2 and hasattr(torch.ops.aten.mm, "dtype")):
        return False
    return weight.dtype == torch.float16 or torch.cuda.get_device_capability(weight.device) >= (8, 0)
