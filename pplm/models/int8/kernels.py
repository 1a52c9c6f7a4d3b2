"""CPU kernels for the work between int8 products, which as separate torch operations takes longer than they do.

Numba compiles each at its first call and keeps it on disk. Only attention runs on several threads, each with whole
heads, since the rest would spend longer moving between cores. Arrays are contiguous and float32. `scales` are those of
a product's rows, which it has left to its reader. `rows` names each row's place in the cache, or in the arrays that a
forward pass has left.
"""

import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib import import_module
from typing import Any, ParamSpec, TypeVar

import numba
import numpy as np
import torch
from llvmlite import ir
from numba import prange
from numba.extending import intrinsic
from numpy import float32

Array = np.ndarray[Any, np.dtype[Any]]
BLOCK = 32  # features that a Hadamard matrix mixes
_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")
_config: Any = numba.config
# Sums may be reordered, but a NaN must get through.
_OPTIONS: dict[str, Any] = {"fastmath": {"reassoc", "contract", "nsz", "arcp"}, "error_model": "numpy"}


def _has_openmp() -> bool:
    """Whether Numba's calls can reach the threads that torch has. A second pool would fight them for the cores."""
    try:
        return sys.platform == "linux" and bool(import_module("numba.np.ufunc.omppool"))
    except ImportError:  # the system has no libgomp
        return False


_IS_PARALLEL = _has_openmp()


@cache
def _start_threads() -> None:
    """Not at import, since Numba ends a forked process whose parent has done it."""
    threads, _config.THREADING_LAYER_PRIORITY = torch.get_num_threads(), ["omp", "tbb", "workqueue"]
    numba.get_num_threads()  # which also sets OpenMP's number of threads to Numba's
    torch.set_num_threads(threads)


def follow_torchs_threads() -> None:
    """Call it before a pass, in the thread that makes the pass."""
    if _IS_PARALLEL:
        _start_threads()
        numba.set_num_threads(min(torch.get_num_threads(), _config.NUMBA_NUM_THREADS))


def _kernel(function: Callable[_Arguments, _Result], **options: Any) -> Callable[_Arguments, _Result]:
    compiled: Any = numba.njit(**options, **_OPTIONS)(function)
    with suppress(RuntimeError):  # there is no folder to write to, so each process compiles for itself
        compiled.enable_caching()
    return compiled  # type: ignore[no-any-return]


def _parallel_kernel(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    return _kernel(function, parallel=_IS_PARALLEL)


def _inlined(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """A part of other kernels. If it were called, it would round differently when compiled and when read from disk."""
    return _kernel(function, forceinline=True)


@_inlined
def _exp(x: float32) -> float32:
    """For |x| ≤ 30: the 64th power of a short series, which unlike `exp` compiles to vector instructions."""
    y = min(max(x, float32(-30)), float32(30)) * float32(1 / 64)
    power = float32(1) + y * (float32(1) + y * (float32(1 / 2) + y * (float32(1 / 6) + y * float32(1 / 24))))
    for _ in range(6):
        power *= power
    return power


@_inlined
def _sigmoid(x: float32) -> float32:
    return float32(1) / (float32(1) + _exp(-x))


@intrinsic
def _turn_block(_: Any, source: Any, target: Any, start: Any) -> Any:
    """The Hadamard transform of one block, times √32. No loop of Numba's keeps it in vector registers, so it is IR."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        floats, places = (ir.VectorType(each, BLOCK) for each in (ir.FloatType(), ir.IntType(32)))
        arrays = (context.make_array(signature.args[at])(context, builder, arguments[at]) for at in (0, 1))
        read, written = (
            builder.bitcast(builder.gep(each.data, [arguments[2]]), floats.as_pointer()) for each in arrays
        )
        block = builder.load(read, align=4)
        for stride in (1, 2, 4, 8, 16):
            partners = builder.shuffle_vector(block, block, places([at ^ stride for at in range(BLOCK)]))
            signs = floats([-1.0 if at & stride else 1.0 for at in range(BLOCK)])
            block = builder.fadd(partners, builder.fmul(block, signs, flags=["contract"]), flags=["contract"])
        builder.store(block, written, align=4)

    return numba.void(source, target, start), generate


@_kernel
def round_rows(inputs: Array, turns: bool, middle: float, codes: Array) -> Array:
    """Write unsigned codes around `middle`. Returns what the codes at either end stand for in each row.

    turns: whether to take the Hadamard transform of each block first.
    """
    size, scales = inputs.shape[1], np.empty(len(inputs), float32)
    values = np.empty(size, float32)
    bits, scale_bits = (
        values.view(np.int32),
        scales.view(np.int32),
    )  # in which sizes keep their order, and NaN is largest
    for row in range(len(inputs)):
        own = inputs[row]
        for start in range(0, size * turns, BLOCK):
            _turn_block(own, values, start)  # type: ignore[call-arg]  # Numba gives the first argument
        for at in range(size * (not turns)):
            values[at] = own[at]
        largest = np.int32(1 << 27)  # about 1e-34, so that a row of zeros has a scale
        for at in range(size):
            largest = max(largest, np.int32(bits[at] & 0x7FFFFFFF))
        scale_bits[row] = largest
        factor, rounding = float32(middle - 1) / scales[row], float32(middle + 0.5)
        for at in range(size):
            codes[row, at] = np.int32(values[at] * factor + rounding)
        if turns:
            scales[row] *= float32(BLOCK**-0.5)
    return scales


@_kernel
def add_and_norm(hidden: Array, update: Array, scales: Array, gain: Array, epsilon: float) -> tuple[Array, Array]:
    """The residual sum, and its RMS norm."""
    size, summed, normed = hidden.shape[1], np.empty_like(hidden), np.empty_like(hidden)
    for row in range(len(hidden)):
        squares, scale = float32(0), scales[row]
        for at in range(size):
            value = hidden[row, at] + update[row, at] * scale
            summed[row, at] = value
            squares += value * value
        inverse = float32(1 / np.sqrt(squares / size + epsilon))
        for at in range(size):
            normed[row, at] = summed[row, at] * inverse * gain[at]
    return summed, normed


@_kernel
def norm_backward(
    at_normed: Array, scales: Array, gain: Array, epsilon: float, rows: Array, summed: Array, at_summed: Array
) -> None:
    """Add the gradient that comes through an RMS norm to `at_summed`."""
    size = summed.shape[1]
    for row, source in enumerate(rows):
        own, squares, along = summed[source], float32(0), float32(0)
        for at in range(size):
            squares += own[at] * own[at]
            along += own[at] * at_normed[row, at] * gain[at]
        inverse = float32(1 / np.sqrt(squares / size + epsilon))
        share, factor = along * inverse * inverse / float32(size), inverse * scales[row]
        for at in range(size):
            at_summed[row, at] += factor * (at_normed[row, at] * gain[at] - share * own[at])


@_inlined
def _rotate(head: Array, cos: Array, sin: Array, factor: float32, rotated: Array) -> None:
    half = np.uint64(len(head) // 2)
    for at in range(half):
        rotated[at] = (head[at] * cos[at] - head[half + at] * sin[at]) * factor
    for at in range(half):
        rotated[half + at] = (head[half + at] * cos[at] + head[at] * sin[at]) * factor


@_kernel
def split_heads(
    heads: Array, scales: Array, bias: Array, keys: int, cos: Array, sin: Array, scale: float
) -> tuple[Array, Array, Array]:
    """Queries times `scale` and keys, both with their rotary embedding, and values. bias: [all heads, size]."""
    rows, queries, size = len(heads), len(bias) - 2 * keys, bias.shape[1]
    query, key = np.empty((rows, queries, size), float32), np.empty((rows, keys, size), float32)
    value, whole = np.empty_like(key), np.empty_like(bias)
    flat, flat_bias = whole.reshape(-1), bias.reshape(-1)
    for row in range(rows):
        own_scale, own_cos, own_sin = scales[row], cos[row], sin[row]
        for at in range(len(flat)):
            flat[at] = heads[row, at] * own_scale + flat_bias[at]
        for head in range(queries):
            _rotate(whole[head], own_cos, own_sin, float32(scale), query[row, head])
        for head in range(keys):
            _rotate(whole[queries + head], own_cos, own_sin, float32(1), key[row, head])
            own = whole[queries + keys + head]
            for at in range(size):
                value[row, head, at] = own[at]
    return query, key, value


@_kernel
def split_heads_backward(
    rows: Array, at_query: Array, at_key: Array, at_value: Array, cos: Array, negated_sin: Array, scale: float
) -> Array:
    queries, keys, size = at_query.shape[1], at_key.shape[1], at_key.shape[2]
    at_heads = np.empty((len(rows), queries + 2 * keys, size), float32)
    for row, source in enumerate(rows):
        own_cos, own_sin = cos[source], negated_sin[source]
        for head in range(queries):
            _rotate(at_query[row, head], own_cos, own_sin, float32(scale), at_heads[row, head])
        for head in range(keys):
            _rotate(at_key[row, head], own_cos, own_sin, float32(1), at_heads[row, queries + head])
            own = at_heads[row, queries + keys + head]
            for at in range(size):
                own[at] = at_value[row, head, at]
    return at_heads.reshape(len(rows), -1)


@_kernel
def gate(both: Array, scales: Array) -> Array:
    """silu(gate) · up, where a row of `both` is the gate and then up."""
    size = both.shape[1] // 2
    gated = np.empty((len(both), size), float32)
    for row in range(len(both)):
        gates, ups, scale = both[row, :size], both[row, size:], scales[row]
        for at in range(size):
            x = gates[at] * scale
            gated[row, at] = x * _sigmoid(x) * ups[at] * scale
    return gated


@_kernel
def gate_backward(at_gated: Array, own_scales: Array, rows: Array, both: Array, scales: Array) -> Array:
    size = at_gated.shape[1]
    at_both, sigmoids = np.empty((len(rows), 2 * size), float32), np.empty(size, float32)
    for row, source in enumerate(rows):
        gates, ups, scale = both[source, :size], both[source, size:], scales[source]
        at_gates, at_ups, factor = at_both[row, :size], at_both[row, size:], own_scales[row] * scale
        for at in range(size):
            sigmoids[at] = _sigmoid(gates[at] * scale)
        for at in range(size):
            at_ups[at] = at_gated[row, at] * factor * gates[at] * sigmoids[at]
        for at in range(size):
            slope = sigmoids[at] * (float32(1) + gates[at] * scale * (float32(1) - sigmoids[at]))
            at_gates[at] = at_gated[row, at] * factor * ups[at] * slope
    return at_both


@_inlined
def _dots(vectors: Array, table: Array, count: int, start: int, products: Array) -> None:
    """Each vector's dot product with the table's first slots. They are written from column `start` on."""
    for slot in range(count):
        for vector in range(len(vectors)):
            total = float32(0)
            for at in range(vectors.shape[1]):
                total += vectors[vector, at] * table[slot, at]
            products[vector, start + slot] = total


@_inlined
def _blend(weights: Array, table: Array, count: int, start: int, sums: Array) -> None:
    """Weighted sums of the table's first slots. Their weights lie from column `start` on."""
    for vector in range(len(weights)):
        for at in range(sums.shape[1]):
            sums[vector, at] = 0
    for slot in range(count):
        for vector in range(len(weights)):
            weight = weights[vector, start + slot]
            for at in range(sums.shape[1]):
                sums[vector, at] += weight * table[slot, at]


@_inlined
def _softmax(scores: Array, count: int) -> None:
    """In place, of each row's first scores."""
    for vector in range(len(scores)):
        largest, total = scores[vector, count - 1], float32(0)
        for at in range(count):
            largest = max(largest, scores[vector, at])
        for at in range(count):
            scores[vector, at] = _exp(scores[vector, at] - largest)
            total += scores[vector, at]
        for at in range(count):
            scores[vector, at] /= total


@_parallel_kernel
def attend(
    query: Array, key: Array, value: Array, keys: Array, values: Array, length: Array, shared: int, weights: Array
) -> Array:
    """Write each row's key and value after its `length` slots, and return its attention to its own slots.

    query: [rows, kv heads, group, size]. weights: comes with the scores of the `shared` slots and then zeros.
    """
    heads, outputs = query.shape[1], np.empty_like(query)
    for pair in prange(len(query) * heads):
        row, head = np.int64(pair) // heads, np.int64(pair) % heads
        own_keys, own_values, slot = keys[row, head], values[row, head], length[row]
        for at in range(key.shape[2]):
            own_keys[slot, at], own_values[slot, at] = key[row, head, at], value[row, head, at]
        _dots(query[row, head], own_keys, slot + 1, shared, weights[row, head])
        _softmax(weights[row, head], shared + slot + 1)
        _blend(weights[row, head], own_values, slot + 1, shared, outputs[row, head])
    return outputs


@_inlined
def _softmax_backward(weights: Array, count: int, gradient: Array) -> None:
    for vector in range(len(weights)):
        mean = float32(0)
        for at in range(count):
            mean += weights[vector, at] * gradient[vector, at]
        for at in range(count):
            gradient[vector, at] = weights[vector, at] * (gradient[vector, at] - mean)


@_parallel_kernel
def attend_backward(
    at_output: Array,
    weights: Array,
    rows: Array,
    keys: Array,
    values: Array,
    length: Array,
    shared: int,
    at_scores: Array,
) -> Array:
    """The gradient at the queries, through each row's own slots.

    at_scores: comes with the gradient at the weights of the `shared` slots and then zeros.
    """
    heads, at_query = at_output.shape[1], np.empty_like(at_output)
    for pair in prange(len(rows) * heads):
        row, head = np.int64(pair) // heads, np.int64(pair) % heads
        count = length[rows[row]] + 1
        _dots(at_output[row, head], values[rows[row], head], count, shared, at_scores[row, head])
        _softmax_backward(weights[row, head], shared + count, at_scores[row, head])
        _blend(at_scores[row, head], keys[rows[row], head], count, shared, at_query[row, head])
    return at_query


@_parallel_kernel
def add_low_rank(vectors: Array, first: Array, second: Array, rank: Array, rows: Array, sums: Array) -> None:
    """sums += vectors · firstᵀ · second, over each row's `rank` factors. vectors: [rows, kv heads, n, size]."""
    heads = vectors.shape[1]
    for pair in prange(len(rows) * heads):
        at, head = np.int64(pair) // heads, np.int64(pair) % heads
        for factor in range(rank[rows[at]]):
            one, other = first[rows[at], head, factor], second[rows[at], head, factor]
            for vector in range(vectors.shape[2]):
                weight = float32(0)
                for each in range(len(one)):
                    weight += vectors[at, head, vector, each] * one[each]
                for each in range(len(other)):
                    sums[at, head, vector, each] += weight * other[each]


@_kernel
def squared_norms(over_slots: Array, over_features: Array) -> Array:
    """Each row's ‖over_slotsᵀ · over_features‖², over all of its heads."""
    norms = np.zeros(len(over_slots), float32)
    for row in range(len(norms)):
        for head in range(over_slots.shape[1]):
            for one in range(over_slots.shape[2]):
                for other in range(one + 1):
                    slots, features = float32(0), float32(0)
                    for at in range(over_slots.shape[3]):
                        slots += over_slots[row, head, one, at] * over_slots[row, head, other, at]
                    for at in range(over_features.shape[3]):
                        features += over_features[row, head, one, at] * over_features[row, head, other, at]
                    norms[row] += slots * features * (1 if one == other else 2)
    return norms


@_kernel
def add_outer_products(over_slots: Array, start: int, over_features: Array, rows: Array, table: Array) -> None:
    """table += over_slotsᵀ · over_features, for the slots from column `start` on."""
    for row in range(len(rows)):
        for head in range(table.shape[1]):
            own = table[rows[row], head]
            for slot in range(over_slots.shape[3] - start):
                for vector in range(over_slots.shape[2]):
                    weight = over_slots[row, head, vector, start + slot]
                    if weight != 0:
                        for at in range(table.shape[3]):
                            own[slot, at] += weight * over_features[row, head, vector, at]
