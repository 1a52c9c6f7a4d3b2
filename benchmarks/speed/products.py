"""The weight products of `original` and nothing else: the floor that its time is held against."""

import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from benchmarks.speed.bench import Contender, Work

Product = Callable[[], Tensor]


def matrix_products(model: nn.Module, rows: int, iterations: int) -> Contender:
    """A contender that does only the products: 2 + `iterations` passes forward and `iterations` backward."""
    layers = [layer for layer in model.modules() if isinstance(layer, nn.Linear | Conv1D)]
    weights = [layer.weight.T if isinstance(layer, Conv1D) else layer.weight for layer in layers]
    forward, backward = _one_pass(weights, rows), _one_pass([weight.T for weight in reversed(weights)], rows)
    a_token = forward + (forward + backward) * iterations + forward

    def run(tokens: int) -> Work:
        _seconds(a_token * tokens)
        return Work(rows * tokens)

    return run


def _one_pass(weights: Sequence[Tensor], rows: int) -> list[Product]:
    """The products of one pass, each shape on the fastest kernel for it. weights: each [outputs, inputs]."""
    by_shape = defaultdict(list)
    for weight in weights:
        by_shape[weight.shape].append(weight)
    fastest = {}
    for shape, alike in by_shape.items():
        inputs = torch.randn(rows, shape[1]).to(alike[0])
        kernels = zip(*(_kernels(inputs, weight) for weight in alike), strict=True)
        fastest[shape] = iter(min(kernels, key=lambda products: min(_seconds(products) for _ in range(5))))
    return [next(fastest[weight.shape]) for weight in weights]


def _kernels(inputs: Tensor, weight: Tensor) -> list[Product]:
    kernels = [partial(torch.mm, inputs, weight.T)]
    if weight.is_cpu and weight.dtype == torch.float32 and torch.backends.mkldnn.is_available():
        packed = torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), len(inputs))
        return [*kernels, partial(torch.ops.mkldnn._linear_pointwise.default, inputs, packed, None, "none", [], "")]
    return [*kernels]


def _seconds(products: Sequence[Product]) -> float:
    start = time.perf_counter()
    for product in products:
        result = product()
    result[0, 0].item()  # waits for a GPU
    return time.perf_counter() - start
