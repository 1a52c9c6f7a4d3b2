import pytest
import torch

from pplm.models.loading import LoadedBackbones
from tests.support.models import (
    WORDS,
    bag_term,
    decode_watched,
    head_term,
    make_sequence,
    pretrained,
    random_head,
    tiny_backbone,
)

pytestmark = pytest.mark.slow
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")


def run(device, dtype):
    backbone = tiny_backbone("llama", device, dtype)
    bag, head = bag_term(backbone, [*WORDS, "coral reef"]), head_term(backbone, random_head())
    rows = [
        make_sequence(backbone, "The lake", terms, {"method": method}, top_k=0, max_new_tokens=3 + len(terms))
        for method in ("original", "adaptive")
        for terms in ([], [bag], [bag, head])
    ]
    return decode_watched(backbone, rows)


@needs_cuda
def test_cuda_gives_the_cpus_text_and_gives_it_again():
    on_cpu, on_cuda = run("cpu", torch.float32), run("cuda", torch.float32)
    assert [text.token_ids for text, _ in on_cuda] == [text.token_ids for text, _ in on_cpu]
    assert run("cuda", torch.float32) == on_cuda


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_cuda)])
def test_half_precision_weights_steer_to_nearly_the_same_distribution(device, dtype):
    for (_, half), (_, full) in zip(run(device, dtype), run("cpu", torch.float32), strict=True):
        assert sum(abs(half[0][token] - p) for token, p in full[0].items()) < 0.25


@pytest.mark.parametrize(("dtype", "nats"), [("bfloat16", 0.01), ("float16", 0.001)])
def test_half_precision_keeps_gpt2s_distribution_although_its_logits_are_far_from_zero(dtype, nats):
    def log_probs(backbone):
        hidden = backbone.read([backbone.context("The lake lies high in the hills, and freezes over in most winters.")])
        return backbone.logits(hidden[0]).log_softmax(-1)

    full, half = (
        log_probs(pretrained.get("openai-community/gpt2")),
        log_probs(LoadedBackbones("cpu", dtype).get("openai-community/gpt2")),
    )
    assert (full.exp() * (full - half)).sum(-1).mean() < nats


def test_no_tensor_is_made_on_the_default_device():
    """One that was would be on the CPU while the model is on a GPU."""
    expected = run("cpu", torch.float32)
    with torch.device("meta"):
        assert run("cpu", torch.float32) == expected
