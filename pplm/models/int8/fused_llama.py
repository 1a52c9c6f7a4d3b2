"""A Llama-style model with int8 products on a CPU, in a handful of operations a layer, forward and backward.

The stock model's many small operations take twice as long as its int8 products do. Its autograd would also take every
row's gradient back, when steering asks for few of them.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from pplm.models.int8 import kernels
from pplm.models.int8.kernels import Array
from pplm.models.int8.products import PackedProduct
from pplm.models.int8.quantization import Int8Linear
from pplm.models.kv.attention import Pass, Step
from pplm.models.kv.cache import EarlyProbe, KVCache
from pplm.models.kv.gradient import OuterProduct
from pplm.models.kv.probe import KVProbe, Trace
from pplm.models.kv.variants import PLAIN

_FAMILIES = ("LlamaModel", "MistralModel", "Qwen2Model")  # whose layers compute the same


def fused_llama(model: Any) -> "FusedLlama | None":
    """None unless the model is of such a family, with just the layers that `FusedLlama` knows."""
    if type(model).__name__ not in _FAMILIES or model.config.hidden_act != "silu":
        return None
    for layer in model.layers:
        linears = _linears(layer)
        if not all(isinstance(each, Int8Linear) and isinstance(each.product, PackedProduct) for each in linears):
            return None
        if (
            any(each.bias is not None for each in linears[1:])
            or vars(layer.self_attn).get("pplm_variant", PLAIN).window
        ):
            return None
    return FusedLlama(model)


def _linears(layer: Any) -> list[Any]:
    """Of the queries, keys and values; of attention's output; of the gate and up projections; of the down one."""
    linears = layer.self_attn.q_proj, layer.self_attn.o_proj, layer.mlp.gate_proj, layer.mlp.down_proj
    return [each.fused.whole if hasattr(each, "fused") else each for each in linears]


class _Layer:
    def __init__(self, layer: Any) -> None:
        linears, attention = _linears(layer), layer.self_attn
        self.heads, self.output, self.both, self.down = (each.product for each in linears)
        self.size, self.scale = attention.head_dim, float(attention.scaling)
        self.keys = attention.q_proj.fused.sizes[1] // self.size
        bias = linears[0].bias
        self.bias = (torch.zeros(linears[0].out_features) if bias is None else bias).view(-1, self.size).numpy()
        self.gains = _gain(layer.input_layernorm), _gain(layer.post_attention_layernorm)


class _Activations(NamedTuple):
    """What a layer's backward pass needs of its forward pass."""

    layer: _Layer
    entering: Array
    query: Array
    weights: Array  # of attention, for the rows of the last pass
    attended: Array  # the hidden state between attention and the MLP
    both: Array  # gate and up
    scales: Array  # of `both`


class _Tape(NamedTuple):
    layers: list[_Activations]
    leaving: Array
    cos: Array
    sin: Array


class _Tokens(NamedTuple):
    """A pass, and its rows among those that go through the layers together."""

    attend: Pass
    rows: slice = slice(None)


class FusedLlama:
    def __init__(self, model: Any) -> None:
        self._layers, self._rotary = [_Layer(layer) for layer in model.layers], model.rotary_emb
        self._gain, self._epsilon = _gain(model.norm), float(model.config.rms_norm_eps)
        self._middle = len(self._layers) // 2

    def run(self, embeddings: Tensor, positions: Tensor, attend: Pass) -> Tensor:
        """The hidden states. embeddings: [rows, tokens, hidden]."""
        angles = self._angles(embeddings, positions)
        return self._upper_half(self._lower_half(embeddings, angles, attend), angles, [_Tokens(attend)], None)[0].view(
            embeddings.shape
        )

    def probe(self, embeddings: Tensor, positions: Tensor, trace: Trace) -> KVProbe:
        kept: list[_Activations] = []
        angles = self._angles(embeddings, positions)
        if trace.resumes:
            hidden = trace.mid_hidden.contiguous().numpy()
        else:
            hidden = self._lower_half(embeddings, angles, trace, kept)
        states, tape = self._upper_half(hidden, angles, [_Tokens(trace)], kept)
        return KVProbe(states, trace, partial(self._backward, tape, 0, np.arange(len(states)), trace))

    def step_and_probe(
        self, embeddings: Tensor, positions: Tensor, step: Pass, rows: Tensor, trace: Trace
    ) -> tuple[Tensor, EarlyProbe]:
        """A plain step, and a probe of these rows' upper halves. That half's weights are read once for both."""
        count = len(embeddings)
        every = np.concatenate([np.arange(count), rows.numpy()])
        cos, sin = self._angles(embeddings, positions)
        hidden = self._lower_half(embeddings, (cos, sin), step)
        passes = [_Tokens(step, slice(count)), _Tokens(trace, slice(count, None))]
        states, tape = self._upper_half(hidden[every], (cos[every], sin[every]), passes, [])

        def of_rows(cache: KVCache, own: list[int]) -> KVProbe:
            places, later = np.array(own), Trace(cache, 0)
            return KVProbe(states[count + places], later, partial(self._backward, tape, count, places, later))

        return states[:count].view(embeddings.shape), EarlyProbe(of_rows, list(range(len(rows))))

    def _angles(self, embeddings: Tensor, positions: Tensor) -> tuple[Array, Array]:
        cos, sin = (each.flatten(0, 1).contiguous().numpy() for each in self._rotary(embeddings, positions))
        return cos, sin

    def _lower_half(
        self, embeddings: Tensor, angles: tuple[Array, Array], attend: Pass, kept: list[_Activations] | None = None
    ) -> Array:
        hidden = embeddings.contiguous().numpy()
        leaving, _ = self._through(self._layers[: self._middle], hidden, angles, [_Tokens(attend)], kept)
        attend.mid_hidden = torch.from_numpy(leaving.reshape(hidden.shape))
        return leaving.reshape(hidden.shape)

    def _upper_half(
        self, hidden: Array, angles: tuple[Array, Array], passes: list[_Tokens], kept: list[_Activations] | None
    ) -> tuple[Tensor, _Tape]:
        leaving, normed = self._through(self._layers[self._middle :], hidden, angles, passes, kept)
        return torch.from_numpy(normed), _Tape(kept or [], leaving, *angles)

    @torch.no_grad()
    def _through(
        self,
        layers: list[_Layer],
        hidden: Array,
        angles: tuple[Array, Array],
        passes: list[_Tokens],
        kept: list[_Activations] | None,
    ) -> tuple[Array, Array]:
        """The state after these layers, and its final norm. hidden: [rows, tokens, hidden]. It adds to `kept`."""
        kernels.follow_torchs_threads()
        rows, _, size = hidden.shape
        hidden = hidden.reshape(-1, size)
        update = hidden, np.zeros(len(hidden), np.float32)
        for layer in layers:
            entering, normed = kernels.add_and_norm(hidden, *update, layer.gains[0], self._epsilon)
            split = kernels.split_heads(*_product(layer.heads, normed), layer.bias, layer.keys, *angles, layer.scale)
            attended = [_attend(attend, rows, *(each[own] for each in split)) for attend, own in passes]
            outputs = attended[0][0] if len(passes) == 1 else np.concatenate([each for each, _ in attended])
            update = _product(layer.output, outputs)
            hidden, normed = kernels.add_and_norm(entering, *update, layer.gains[1], self._epsilon)
            both = _product(layer.both, normed)
            update = _product(layer.down, kernels.gate(*both))
            if kept is not None:
                kept.append(_Activations(layer, entering, split[0], attended[-1][1], hidden, *both))
        return kernels.add_and_norm(hidden, *update, self._gain, self._epsilon)

    @torch.no_grad()
    def _backward(self, tape: _Tape, first: int, places: Array, trace: Trace, at_hidden: Tensor) -> Tensor:
        """Leaves the trace the factors of the rows whose gradient is not 0, and returns those rows.

        places: each row's among those that were probed, which begin at `first` in the tape.
        """
        epsilon, wanted = self._epsilon, at_hidden.any(1).numpy()
        rows = np.flatnonzero(wanted if wanted.any() else ~wanted)
        taped, negated_sin = first + places[rows], -tape.sin
        trace.shared = trace.shared and trace.cache.shared_by(torch.from_numpy(rows))
        at_normed = at_hidden.numpy()[rows], np.ones(len(rows), np.float32)
        at_residual = np.zeros_like(at_normed[0])
        kernels.norm_backward(*at_normed, self._gain, epsilon, taped, tape.leaving, at_residual)
        for at, (layer, entering, query, weights, attended, both, scales) in reversed(list(enumerate(tape.layers))):
            at_both = kernels.gate_backward(*_product(layer.down.transposed, at_residual), taped, both, scales)
            at_normed = _product(layer.both.transposed, at_both)
            kernels.norm_backward(*at_normed, layer.gains[1], epsilon, taped, attended, at_residual)
            at_output, scales = _product(layer.output.transposed, at_residual)
            shape = len(rows), layer.keys, -1, layer.size
            at_output = (at_output * scales[:, None]).reshape(shape)
            at_split = _attend_backward(trace, at, rows, query[taped].reshape(shape), weights[places[rows]], at_output)
            if at == trace.lowest:
                break
            at_heads = kernels.split_heads_backward(taped, *at_split, tape.cos, negated_sin, layer.scale)
            at_normed = _product(layer.heads.transposed, at_heads)
            kernels.norm_backward(*at_normed, layer.gains[0], epsilon, taped, entering, at_residual)
        return torch.from_numpy(rows)


def _attend(attend: Pass, rows: int, query: Array, key: Array, value: Array) -> tuple[Array, Array]:
    """Attention's output for each token, and a step's weights. The inputs are [tokens, heads, size]."""
    count, heads, size = key.shape

    def by_head(own: Array) -> Tensor:
        return torch.from_numpy(own.reshape(rows, -1, *own.shape[1:]).swapaxes(1, 2))

    if attend.replacements:
        attend.replacements.write(by_head(key), by_head(value))
    if not isinstance(attend, Step):
        output = attend(by_head(query), by_head(key), by_head(value), 1)
        return output.numpy().swapaxes(1, 2).reshape(count, -1), np.empty(0)
    cache, table, shared = attend.cache, 2 * attend.layer, attend.shared_slots
    query, attend.layer = query.reshape(count, heads, -1, size), attend.layer + 1
    weights = np.zeros((*query.shape[:3], shared + cache.reach), np.float32)
    if attend.shared:
        of_shared = torch.from_numpy(weights[..., :shared])
        torch.add(attend.shared.dots(torch.from_numpy(query), table), attend.bias[..., :shared], out=of_shared)
    outputs = kernels.attend(query, key, value, *_own_slots(cache, table), shared, weights)
    if attend.shared:
        outputs += attend.shared.blend(of_shared, table + 1).numpy()
    return outputs.reshape(count, -1), weights


def _attend_backward(
    trace: Trace, layer: int, rows: Array, query: Array, probed: Array, at_output: Array
) -> tuple[Array, Array, Array]:
    """What `Trace.backward` does, for some rows. probed: their weights, which may be for another reach."""
    cache, table, shared = trace.cache, 2 * layer, trace.shared_slots
    weights, at_scores = np.zeros((2, *query.shape[:3], shared + cache.reach), np.float32)
    weights[..., : probed.shape[3]] = probed[..., : weights.shape[3]]
    if trace.shared:
        at_scores[..., :shared] = trace.shared.dots(torch.from_numpy(at_output), table + 1).numpy()
    keys, values, length = _own_slots(cache, table)
    at_query = kernels.attend_backward(at_output, weights, rows, keys, values, length, shared, at_scores)
    if trace.shared:
        at_query += trace.shared.blend(torch.from_numpy(at_scores[..., :shared]), table).numpy()
    trace.factors[table] = OuterProduct(torch.from_numpy(at_scores), torch.from_numpy(query))
    trace.factors[table + 1] = OuterProduct(torch.from_numpy(weights), torch.from_numpy(at_output))
    new = np.arange(len(rows)), slice(None), slice(None), shared + length[rows]
    at_key, at_value = ((of[new][:, :, None] @ by)[:, :, 0] for of, by in ((at_scores, query), (weights, at_output)))
    return at_query.reshape(len(rows), -1, query.shape[3]), at_key, at_value


def _own_slots(cache: KVCache, table: int) -> tuple[Array, Array, Array]:
    """A layer's keys and values, and each row's length. The kernels check no index, so this does."""
    length = cache.length.numpy()
    if length.max() >= cache.reach:
        raise IndexError("A row has no slot for its next token.")
    return cache.tables[table].numpy(), cache.tables[table + 1].numpy(), length


def _product(product: PackedProduct, inputs: Array) -> tuple[Array, Array]:
    """The outputs, and the scale that each row has yet to be multiplied by."""
    outputs, scales = product.unscaled(torch.from_numpy(inputs))
    return outputs.numpy()[: len(scales)], scales


def _gain(norm: Any) -> Array:
    gain: Array = norm.weight.detach().numpy()
    return gain
