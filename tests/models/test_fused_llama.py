"""The fused int8 path against the stock model with the same int8 layers."""

import copy
import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch.nn.functional import cosine_similarity, silu

from pplm.decode.scheduler import Scheduler
from pplm.models import cached
from pplm.models.int8 import kernels
from pplm.models.int8.quantization import quantize
from pplm.models.linear import CAN_PACK
from pplm.models.pretrained.causal import CausalBackbone
from tests.support.models import WORDS, bag_term, make_sequence, stock_model, tiny_tokenizer

pytestmark = [
    pytest.mark.slow,  # Numba compiles the kernels
    pytest.mark.skipif(not CAN_PACK, reason="there is an int8 kernel only on x86, with oneDNN"),
]
SIZES = {"intermediate_size": 64, "num_key_value_heads": 2}


def int8_backbone(family, **overrides):
    model = copy.deepcopy(stock_model(family, **overrides))
    for name, parameter in model.named_parameters():
        if "norm" in name or "bias" in name:
            parameter += torch.linspace(-0.5, 0.5, len(parameter))
    return CausalBackbone(quantize(model, torch.device("cpu")), tiny_tokenizer(), family)


@pytest.mark.parametrize(("family", "opening"), [("qwen2", [0]), ("llama", [0] * 30)])
def test_states_and_gradient_steps_are_the_stock_models_and_rows_with_no_gradient_take_none(
    monkeypatch, family, opening
):
    monkeypatch.setattr(cached, "SLOTS_WORTH_FACTORS", 1)
    backbone, last = int8_backbone(family), torch.tensor([3, 3, 3])
    contexts = [opening + each for each in ([5, 6, 7, 8, 9, 3], [4, 3], [9, 8, 7, 3])]
    at_hidden = backbone.output_vectors(torch.tensor([7, 8, 9])) * torch.tensor([[1], [0], [1]])

    def results():
        cache, sums = backbone.start(contexts, 2, None, len(opening) - 1)
        whole, upper = cache.select(torch.arange(3)), backbone.upper_half(cache, torch.arange(3))
        states, moves = [sums, backbone.step(cache, last)], []
        for steered, mid_hidden in ((whole, None), (upper, cache.mid_hidden)):
            probe = backbone.probe(steered, last, mid_hidden)
            before, gradient = steered.select(torch.arange(3)).tables, probe.gradient(at_hidden, None)
            gradient.descend(torch.ones_like(norms := gradient.norms()))
            after = steered.select(torch.arange(3)).tables
            moves += [norms, *((new - old).flatten(1) for new, old in zip(after, before, strict=True))]
            states.append(probe.hidden)
        return states, moves

    assert backbone._fused
    states, moves = results()
    backbone._fused = None
    expected_states, expected_moves = results()
    torch.testing.assert_close(states, expected_states, atol=0.1, rtol=0.01)
    for found, expected in zip(moves, expected_moves, strict=True):
        assert not found[1].any() and cosine_similarity(found, expected)[::2].min() > 0.995
        torch.testing.assert_close(found.norm(dim=1), expected.norm(dim=1), atol=0, rtol=0.05)


def test_a_model_with_other_layers_keeps_its_own():
    assert int8_backbone("mistral", **SIZES, sliding_window=None)._fused
    assert not int8_backbone("mistral", **SIZES, sliding_window=None, hidden_act="gelu")._fused
    assert not int8_backbone("mistral", **SIZES, sliding_window=4)._fused


def test_a_probe_made_during_the_plain_step_gives_the_texts_of_one_made_apart(monkeypatch):
    backbone = int8_backbone("qwen2")
    sky = [bag_term(backbone, WORDS)]
    sequences = [
        make_sequence(
            backbone, f"{opening}{at}", sky if at % 4 else [], {"strength": 2}, str(at), max_new_tokens=length
        )
        for opening in ("1" * 100, "A")
        for at, length in enumerate([4, 12, 3, 7, 9])
    ]

    def texts():
        before = backbone.passes
        return Scheduler(backbone, 5).decode(sequences)[0], backbone.passes - before

    together, passes = texts()
    monkeypatch.setattr(backbone, "expect_probe", lambda *_: None)
    apart, passes_apart = texts()
    assert [(each.token_ids, each.gradient_steps) for each in together] == [
        (each.token_ids, each.gradient_steps) for each in apart
    ]
    assert passes < 0.8 * passes_apart and sum(each.gradient_steps for each in apart) > 10


def test_the_gate_is_silu_over_the_whole_range():
    gates = torch.linspace(-100, 100, 4001)
    gated = kernels.gate(torch.cat([gates, torch.ones(4001)])[None].numpy(), np.ones(1, "f4"))
    np.testing.assert_allclose(gated[0], silu(gates), atol=1e-5, rtol=1e-4)


def test_a_nan_survives_rounding():
    inputs, codes = np.array([[1, np.nan, -2], [1, 0, -2]], "f4"), np.empty((2, 3), "u1")
    scales = kernels.round_rows(inputs, False, 128.0, codes)
    assert np.isnan(scales[0]) and (scales[1], codes[1].tolist()) == (2, [192, 128, 1])


ATTEND = """
import numpy as np
from pplm.models.int8 import kernels
kernels.follow_torchs_threads()
draw = lambda *shape, stream=np.random.default_rng(0): stream.standard_normal(shape, np.float32)
inputs = draw(64, 5, 3, 64), draw(64, 5, 64), draw(64, 5, 64), draw(64, 5, 80, 64), draw(64, 5, 80, 64)
print(kernels.attend(*inputs, np.full(64, 70), 100, draw(64, 5, 3, 180)).tobytes().hex())
"""


def test_a_machines_first_run_rounds_as_the_later_ones_that_read_its_kernels_from_disk(tmp_path):
    empty = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    first, later = (subprocess.check_output([sys.executable, "-c", ATTEND], env=empty) for _ in range(2))
    assert first == later and any(tmp_path.rglob("*.nbc"))
