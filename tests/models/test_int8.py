"""int8 products, the layers made of them, and steering through those."""

import copy
from types import SimpleNamespace

import pytest
import torch
from torch.nn.functional import cosine_similarity

import pplm
from pplm.jobs.generate.pipeline import GeneratePipeline
from pplm.models.int8 import products as int8
from pplm.models.int8.quantization import Int8Linear, Int8Output, quantize
from pplm.models.linear import CAN_PACK
from pplm.models.loading import LoadedBackbones
from pplm.models.operators import has_fbgemm
from pplm.models.pretrained.causal import CausalBackbone
from pplm.models.pretrained.general import GeneralBackbone
from pplm.spec.generation.generate import GenerateSpec
from tests.support.families import FAST, GENERAL, errors, family_model, ragged_texts
from tests.support.models import FAMILIES, WORDS, pretrained, stock_model, tiny_backbone, tiny_tokenizer

CPU = torch.device("cpu")
packed = pytest.mark.skipif(not CAN_PACK, reason="there is an int8 kernel only on x86, with oneDNN")
fbgemm = pytest.mark.skipif(not (CAN_PACK and has_fbgemm()), reason="this build of torch has no FBGEMM")
KERNELS = [
    pytest.param(int8.OnednnProduct, id="oneDNN", marks=packed),
    pytest.param(lambda *weight: int8.OnednnProduct(*weight, bits=7), id="oneDNN without VNNI", marks=packed),
    pytest.param(int8.FbgemmProduct, id="FBGEMM", marks=fbgemm),
    pytest.param(int8.WeightOnlyProduct, id="weight only"),
]


def error(actual, expected):
    return ((actual - expected).norm(dim=-1) / expected.norm(dim=-1)).max()


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("seed", range(6))
def test_a_product_and_its_gradient_are_near_the_exact_ones_for_any_shape_and_scale(kernel, seed):
    torch.manual_seed(seed)
    rows, features, outputs = torch.randint(1, 40, ()), [33, 48, 64, 96, 250, 320][seed], torch.randint(32, 99, ())
    weight, scales = torch.randn(outputs, features), 10 ** torch.empty(rows, 1).uniform_(-6, 6)
    inputs, gradient = torch.randn(rows, features) * scales, torch.randn(rows, outputs) * scales
    product = kernel(*int8._quantized(weight, CPU))

    assert error(product(inputs), inputs @ weight.T) < 0.04
    assert error(product.backward(gradient), gradient @ weight) < 0.04
    assert error(product.weight(), weight) < 0.015
    assert not product(torch.zeros_like(inputs)).abs().max() > 1e-20


@fbgemm
@pytest.mark.filterwarnings("error")
def test_both_libraries_give_one_product_even_of_the_largest_codes():
    torch.manual_seed(0)
    codes, scales = torch.randint(-127, 128, (40, 64), dtype=torch.int8), torch.rand(40)
    inputs = torch.randn(9, 64)
    codes[0], inputs[0] = 127, torch.eye(32)[0].repeat(2)  # which the Hadamard matrix spreads evenly
    one, other = int8.OnednnProduct(codes, scales, bits=7), int8.FbgemmProduct(codes, scales)
    torch.testing.assert_close(other(inputs), one(inputs), rtol=1e-4, atol=1e-3)
    assert torch.equal(other.weight(), one.weight())


@packed
def test_a_rows_result_does_not_depend_on_its_batch():
    torch.manual_seed(0)
    layer, inputs = Int8Linear([torch.randn(48, 64)], torch.randn(48), CPU), torch.randn(21, 64)
    inputs[0] *= 1000
    inputs[1] = torch.inf
    torch.testing.assert_close(layer(inputs)[2:], layer(inputs[2:]), rtol=0, atol=0)
    assert not layer(inputs)[1].isfinite().any()


def test_an_outlier_channel_does_not_drown_the_others():
    torch.manual_seed(0)
    weight, inputs = torch.randn(64, 128), torch.randn(8, 128)
    inputs[:, 5], weight[:, 5] = 60, 0
    assert error(Int8Linear([weight], None, CPU)(inputs), inputs @ weight.T) < 0.1


def test_logits_stay_true_when_the_hidden_state_is_huge_where_tokens_hardly_differ():
    torch.manual_seed(0)
    weight, hidden = torch.randn(200, 64) / 8, torch.randn(4, 64)
    weight[:, 3], hidden[:, 3] = -0.5 + weight[:, 3] / 100, 200
    assert (Int8Output(weight, None)(hidden) - hidden @ weight.T).abs().max() < 0.1


def test_the_gradient_of_a_log_probability_keeps_the_many_unlikely_tokens():
    torch.manual_seed(0)
    weight, hidden = torch.randn(20_000, 64) / 8, torch.randn(4, 64, requires_grad=True)
    rounded, exact = (
        torch.autograd.grad(logits.log_softmax(1)[:, 7].sum(), hidden)[0]
        for logits in (Int8Output(weight, None)(hidden), hidden @ weight.T)
    )
    assert error(rounded, exact) < 0.01


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.slow
def test_a_models_distribution_and_steering_gradient_stay_those_of_float32(family):
    exact = tiny_backbone(family)
    rounded = CausalBackbone(quantize(copy.deepcopy(stock_model(family)), CPU), tiny_tokenizer(), "tiny")
    contexts = [exact.context(f" {first} {second} sea") for first, second in zip(WORDS, WORDS[3:], strict=False)]

    def run(backbone):
        cache, _ = backbone.start(contexts, 1)
        last = torch.tensor([context[-1] for context in contexts])
        probe = backbone.probe(cache, last)
        before = probe.hidden.detach().clone()
        gradient = probe.gradient(exact.output_vectors(last), None)
        gradient.descend(0.3 / gradient.norms().clamp(min=1e-9))
        return backbone.logits(before).log_softmax(-1), backbone.step(cache, last) - before

    (expected, expected_move), (actual, move) = run(exact), run(rounded)
    assert rounded.provenance.dtype == "int8"
    assert (expected.exp() * (expected - actual)).sum(-1).mean() < 0.02
    assert cosine_similarity(move, expected_move).median() > 0.8
    assert rounded.weight_bytes < 0.75 * exact.weight_bytes


@pytest.mark.slow
def test_a_job_runs_in_int8_from_a_half_precision_folder_and_repeats(tmp_path):
    copy.deepcopy(stock_model("llama")).bfloat16().save_pretrained(tmp_path)
    tiny_tokenizer().save_pretrained(tmp_path)
    spec = {"model": str(tmp_path), "prompts": ["The"], "samples_per_prompt": 12, "seed": 1}
    spec["conditions"] = [{"name": "plain"}, {"name": "sky", "attributes": [{"words": WORDS[:5]}]}]

    samples = pplm.generate(spec, device="cpu", dtype="int8")

    def words(condition):
        return sum(each.completion.count(word) for each in samples if each.condition == condition for word in WORDS[:5])

    assert words("sky") > 2 * words("plain")
    assert samples == pplm.generate(spec, device="cpu", dtype="int8")
    assert LoadedBackbones("cpu").get(str(tmp_path), dtype="int8").provenance.dtype == "int8"


@pytest.mark.parametrize("family", FAST | GENERAL)
@pytest.mark.slow
def test_every_family_keeps_its_backbone_and_nearly_its_logits(family):
    model, kind = family_model(family), CausalBackbone if family in FAST else GeneralBackbone
    backbone = kind(quantize(copy.deepcopy(model), CPU), tiny_tokenizer(), "tiny")
    assert backbone.provenance.dtype == "int8"
    assert errors(backbone, model, ragged_texts()).median() < 0.15


@packed
@pytest.mark.parametrize(("setting", "chosen"), [("auto", ["int8", "float32"]), ("float32", ["float32", "float32"])])
def test_auto_is_int8_except_for_the_original_method_and_a_begun_job_keeps_its_format(setting, chosen, tmp_path):
    stock_model("llama").save_pretrained(tmp_path)
    tiny_tokenizer().save_pretrained(tmp_path)
    backbones, name, planned = LoadedBackbones("cpu", setting), str(tmp_path), []
    for method in ("adaptive", "original"):
        conditions = [{"name": "plain"}, {"name": "other", "steering": {"method": method}}]
        pipeline = GeneratePipeline(GenerateSpec(model=name, prompts=["The"], conditions=conditions, seed=0), {})
        step = SimpleNamespace(backbones=backbones, in_batch=False, raise_if_cancelled=lambda: None)
        planned.append(pipeline.plan(step).resolved["dtype"])

    assert planned == chosen
    for dtype in ("int8", "float32"):
        assert backbones.pinned({"model": name, "model_revision": None, "dtype": dtype}).provenance.dtype == dtype


@packed
@pytest.mark.slow
@pytest.mark.parametrize("is_fused", [True, False])
def test_the_first_token_is_read_unrounded_in_every_kind_of_pass(monkeypatch, is_fused):
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    exact, rounded = (pretrained.get(name, dtype=dtype) for dtype in ("float32", "int8"))
    if not is_fused:
        monkeypatch.setattr(rounded, "_fused", None)
    text = exact.context("The lake lies high in the hills, and freezes over in most winters.")

    def passes(backbone):
        first, none = torch.tensor(text[:1]), backbone.start([text[:1]], 2)[0]
        upper = backbone.upper_half(none, torch.tensor([0]))
        stepped = backbone.step(none, first)
        probed = backbone.probe(upper, first, none.mid_hidden).hidden.detach()
        in_trie = backbone.read([text[:1] * 200, text[:1] * 199 + text[1:2]])[:1, 0]
        opened = backbone.start([text], 1)[0]
        tables = [each[0, :, 0] for cache in (none, upper, opened) for each in cache.tables]
        return [stepped, probed, in_trie, backbone.read([text])[:, 0], *tables]

    for own, expected in zip(passes(rounded), passes(exact), strict=True):
        torch.testing.assert_close(own, expected, rtol=0.002, atol=0.02)
    own, expected = (each.logits(each.read([text])[0]).log_softmax(-1) for each in (rounded, exact))
    assert (expected.exp() * (expected - own)).sum(-1).mean() < 0.02
    assert not any(each.originals for each in rounded._model.modules() if isinstance(each, Int8Linear))
