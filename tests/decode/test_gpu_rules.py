"""What can be known of the GPU paths with no GPU."""

import copy
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
import torchgen
import yaml
from transformers import AutoConfig

from pplm.decode import batching
from pplm.decode.beams import BeamSearch
from pplm.errors import PplmError
from pplm.jobs.generate.generation import Generation
from pplm.jobs.synthesize.rounds import Round, Share
from pplm.jobs.synthesize.spec import SynthesizeSpec
from pplm.jobs.synthesize.synthesizer import Synthesizer, writer_task
from pplm.labelling.languages import task_language
from pplm.models import linear, memory
from pplm.models.devices import available_devices, choose_dtype
from pplm.models.loading import load_backbone
from pplm.models.pretrained.causal import CausalBackbone
from pplm.models.pretrained.general import GeneralBackbone
from pplm.spec.generation.decoding import Decoding
from pplm.spec.generation.generate import GenerateSpec
from pplm.steering.adaptive import Adaptive
from pplm.writers.local.prompted import PromptedWriter
from tests.support import chat_model
from tests.support.fake_gpu import GPU, FakeGpu, moved
from tests.support.families import family_model
from tests.support.models import decode, every_kind_of_sequence, make_sequence, tiny_tokenizer

# Llama 3's shapes: hidden size, layers, head size, the MLP's width, and parameters.
LLAMAS = {
    "1B": (2048, 16, 64, 8192, 1.24e9),
    "8B": (4096, 32, 128, 14336, 8.03e9),
    "70B": (8192, 80, 128, 28672, 70.6e9),
}
VOCABULARY, KV_HEADS, GIB = 128_256, 8, 2**30
CONSTRAINED = {
    "prompts": ["1234567890" * 20 + end for end in " a"],  # long enough for their beginning to be shared
    "conditions": [
        {"name": "words", "constraints": {"include": ["moon"], "exclude": ["star"]}},
        {"name": "digits", "constraints": {"regex": " [0-9]{2}"}},
    ],
    "decoding": {"max_new_tokens": 5},
    "seed": 0,
}


@pytest.fixture
def card(monkeypatch):
    def install(gib, capability=(8, 0)):
        monkeypatch.setattr("torch.cuda.get_device_properties", lambda _: SimpleNamespace(total_memory=gib * GIB))
        monkeypatch.setattr("torch.cuda.get_device_capability", lambda _: capability)

    return install


@pytest.mark.parametrize(("gib", "fewest"), [(24, 45), (80, 550)])
def test_long_texts_of_qwen3_8b_fill_a_card_and_fit_in_it(card, gib, fewest):
    card(gib)
    weights, per_token = 8.19e9 * 2, 2 * 36 * 8 * 128 * 2
    sizes = {"weight_bytes": weights, "cache_bytes_per_token": per_token, "vocabulary_size": 151_936}
    provenance = SimpleNamespace(general_backbone=False)
    backbone = SimpleNamespace(device=GPU, cache_dtype=torch.bfloat16, hidden_size=4096, provenance=provenance, **sizes)
    plain, steered = (batching.rows_that_fit(backbone, 612, copies) for copies in (0, Adaptive.cache_copies))
    assert plain >= fewest and steered >= plain / 2
    joining = batching.rows_that_can_join(backbone, 612)
    for caches in (plain + joining, 2 * (steered + joining)):
        assert weights + 4 * 151_936 * 4096 + caches * 640 * per_token < 0.97 * gib * GIB


@pytest.mark.skipif(not hasattr(torch.ops.aten.mm, "dtype"), reason="this torch has no float32 result for 16 bits")
def test_a_sixteen_bit_output_layer_gives_float32_logits_and_a_gradient(monkeypatch):
    """A CPU lacks the kernel, so torch checks the call on tensors with no values."""
    weight, bias, mm = torch.randn(7, 4).bfloat16(), torch.randn(7).bfloat16(), torch.mm
    hidden = torch.randn(2, 3, 4).bfloat16().float()

    def widening(first, second, out_dtype):
        assert mm(first.to("meta"), second.to("meta"), out_dtype=out_dtype).dtype == torch.float32
        return first.float() @ second.float()

    monkeypatch.setattr(torch, "mm", widening)
    monkeypatch.setattr(linear, "has_widening_product", lambda _: True)
    logits = linear.float32_linear(weight, bias)(hidden.requires_grad_())
    torch.testing.assert_close(logits, hidden @ weight.float().T + bias)
    torch.testing.assert_close(torch.autograd.grad(logits.sum(), hidden)[0], weight.float().sum(0).expand(2, 3, 4))


@pytest.mark.parametrize(("size", "gib", "dtype"), [("8B", 24, "float32"), ("70B", 24, "int8"), ("70B", 80, "auto")])
def test_weights_that_cannot_fit_are_refused_from_the_configuration_alone(card, tmp_path, size, gib, dtype):
    card(gib)
    hidden, layers, head, width, parameters = LLAMAS[size]
    shapes = {"hidden_size": hidden, "num_hidden_layers": layers, "intermediate_size": width, "vocab_size": VOCABULARY}
    heads = {"num_attention_heads": hidden // head, "num_key_value_heads": KV_HEADS}
    AutoConfig.for_model("llama", **shapes, **heads).save_pretrained(tmp_path)
    needed = int(parameters * choose_dtype(dtype, GPU).itemsize / GIB)
    with pytest.raises(PplmError, match=rf"its weights take {needed}\.\d GiB, and cuda:0 has {gib}\.0 GiB in all"):
        load_backbone(str(tmp_path), None, GPU, choose_dtype(dtype, GPU))


def test_auto_is_sixteen_bits_on_a_gpu_alone(card):
    card(24)
    assert [choose_dtype("auto", torch.device(name)) for name in ("cpu", "cuda")] == [torch.float32, torch.bfloat16]
    card(16, (7, 5))
    assert choose_dtype("auto", GPU) == torch.float16


def test_a_card_that_is_listed_and_cannot_start_is_not_chosen(monkeypatch):
    monkeypatch.setattr("torch.cuda.device_count", lambda: 2)
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    assert not available_devices()[0].startswith("cuda")
    monkeypatch.setattr("torch.cuda.is_available", lambda: True)
    assert available_devices() == ["cuda:0", "cuda:1"]


def test_mps_is_sized_by_what_metal_will_lend(monkeypatch):
    monkeypatch.setattr("torch.mps.recommended_max_memory", lambda: 12 * GIB)
    assert memory.total_memory(torch.device("mps")) == 12 * GIB


def test_the_fake_gpu_catches_a_tensor_on_the_wrong_device():
    with FakeGpu():
        there = torch.ones(3, device=GPU)
        assert (there[torch.tensor([0])] * torch.tensor(2.0) + there.new_zeros(1)).device == GPU
        for mistake in (lambda: there + torch.ones(3), lambda: there.cpu() * there, lambda: torch.ones(3)[there > 0]):
            with pytest.raises(pytest.fail.Exception, match="on both devices"):
                mistake()


@pytest.fixture(scope="module")
def gpu_run():
    """The operators that steering, constraints, beams and a synthesis run on the GPU. A mix of devices fails."""
    models = [family_model(each, max_position_embeddings=2048) for each in ("gemma2", "lfm2")]
    tokenizer = copy.deepcopy(tiny_tokenizer())
    tokenizer.chat_template = chat_model.TEMPLATE
    with FakeGpu() as gpu:
        fast, general = (
            kind(moved(model), tokenizer, "tiny")
            for kind, model in zip((CausalBackbone, GeneralBackbone), models, strict=True)
        )
        assert fast.device == general.device == GPU
        for backbone, kinds in ((fast, 9), (general, 6)):
            rows, scored = every_kind_of_sequence(backbone)
            short = (Decoding(max_new_tokens=2 + at % 2) for at in range(kinds))
            decode(backbone, [replace(row, decoding=own) for row, own in zip(rows, short, strict=False)], scored)
            generation = Generation(backbone, GenerateSpec.model_validate(CONSTRAINED), {})
            plan = generation.plan()
            samples = [each for chunk in plan.chunks for each in generation.run(chunk, plan.batch_size).samples]
            assert [each.accepted for each in samples] == [True] * 4
        BeamSearch(fast, [make_sequence(fast, num_beams=2, greedy=True, max_new_tokens=2)], {}).run()
        spec = SynthesizeSpec(about="a text", labels=["sea", "war"], per_label=1, constraints={"max_words": 2})
        synthesizer = Synthesizer(PromptedWriter(general, writer_task(spec)), spec, task_language(spec), general.device)
        read, _ = synthesizer.read(lambda: None)
        synthesizer.study(read, synthesizer.prepare(read, 4, lambda: None))
        first = Round(chunks=[{"sea": Share(0, [0]), "war": Share(0, [0])}], earlier={"sea": ["tide"], "war": []})
        synthesizer.write(first, 0, 4, lambda: None)
    return gpu.operators


@pytest.mark.slow
def test_no_operator_mixes_devices_or_makes_float64_which_mps_lacks(gpu_run):
    assert torch.ops.aten.bmm.default in gpu_run.on_gpu and torch.float64 not in gpu_run.dtypes


@pytest.mark.slow
def test_every_operator_on_the_gpu_has_a_kernel_for_mps_and_cuda(gpu_run):
    table = Path(torchgen.__file__).parent / "packaged/ATen/native/native_functions.yaml"
    functions = {each["func"].split("(")[0]: each for each in yaml.load(table.read_text(), yaml.CSafeLoader)}

    def runs_on(name, device):
        entries = functions[name], functions.get(functions[name].get("structured_delegate"), {})
        keys = {key for entry in entries for listed in entry.get("dispatch", ()) for key in listed.split(", ")}
        keys |= {"CUDA" for entry in entries if "ufunc_inner_loop" in entry}
        return not keys or device in keys or any(key.startswith("Composite") for key in keys)

    # The CPU's own attention stands in for the one that torch would choose for the device.
    names = {each.name().removeprefix("aten::") for each in gpu_run.on_gpu if "for_cpu" not in each.name()}
    assert not runs_on("take", "MPS")
    assert [(name, device) for name in names for device in ("MPS", "CUDA") if not runs_on(name, device)] == []
