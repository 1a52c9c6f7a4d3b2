"""torch's private operators still do what `pplm.models.operators` expects of them."""

import re
from contextlib import contextmanager

import pytest
import torch

from pplm.models import operators
from pplm.models.linear import CAN_PACK
from tests.support.shared import ROOT


@contextmanager
def relying_on(names):
    torch.manual_seed(0)
    try:
        yield
    except (AssertionError, AttributeError, RuntimeError, TypeError) as error:
        pytest.fail(f"torch {torch.__version__} has changed {names}. Mend pplm/backbones/operators.py. {error}")


@pytest.mark.skipif(not CAN_PACK, reason="weights are packed only on x86, with oneDNN")
def test_a_packed_weight_multiplies_as_the_weight_does_and_unpacks_to_it():
    with relying_on("mkldnn._reorder_linear_weight or mkldnn._linear_pointwise"):
        inputs, weight, bias = torch.randn(3, 2, 40), torch.randn(24, 40), torch.randn(24)
        packed = operators.pack_weight(weight, 64)
        torch.testing.assert_close(packed.to_dense(), weight)
        torch.testing.assert_close(operators.packed_linear(inputs, packed, bias), inputs @ weight.T + bias)
        torch.testing.assert_close(operators.packed_linear(inputs, packed, None), inputs @ weight.T)


@pytest.mark.skipif(not CAN_PACK, reason="weights are packed only on x86, with oneDNN")
def test_a_packed_int8_weight_multiplies_exactly_and_unpacks_to_its_transpose():
    with relying_on("onednn.qlinear_prepack or onednn.qlinear_pointwise"):
        inputs, weight = torch.randint(128, (3, 40)), torch.randint(-127, 128, (24, 40))
        scales, bias, packed = torch.rand(24), torch.randn(24), operators.pack_int8_weight(weight.to(torch.int8), 64)
        assert torch.equal(packed.to_dense().T.long(), weight)
        outputs = operators.packed_int8_linear(inputs.byte(), packed, scales, torch.zeros(24, dtype=torch.long), bias)
        torch.testing.assert_close(outputs, inputs @ weight.T * scales + bias)


def test_softmax_backward_is_autograds():
    with relying_on("aten._softmax_backward_data"):
        logits, at_probs = torch.randn(3, 50, requires_grad=True), torch.randn(3, 50)
        (expected,) = torch.autograd.grad(probs := logits.softmax(-1), logits, at_probs)
        torch.testing.assert_close(operators.softmax_backward(at_probs, probs.detach()), expected)


def test_no_other_module_calls_one():
    calling = [
        file.name for file in (ROOT / "pplm").rglob("*.py") if re.search(r"torch\.(ops|_[^_])", file.read_text())
    ]
    assert calling == ["operators.py"]
