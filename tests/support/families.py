"""A tiny random-weight model of each family, and how far a backbone strays from transformers' own forward pass."""

import copy

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText

from pplm.models.pretrained.causal import CausalBackbone
from pplm.models.pretrained.compatibility import Unsteerable
from pplm.models.pretrained.general import GeneralBackbone
from tests.support.models import tiny_tokenizer

WINDOW = 12
_SIZES = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
_DENSE = {"intermediate_size": 48, "num_key_value_heads": 2, "max_position_embeddings": 128}
_SLIDING = {**_DENSE, "sliding_window": WINDOW}
_MIXED = {**_SLIDING, "head_dim": 8, "layer_types": ["sliding_attention", "full_attention"]}
_GEMMA = {**_MIXED, "query_pre_attn_scalar": 8}
_EXPERTS = {"num_local_experts": 2, "num_experts_per_tok": 2}
_LINEAR = {**_DENSE, "head_dim": 16, "layer_types": ["linear_attention", "full_attention"]} | {
    f"linear_{name}": size
    for name, size in {"key_head_dim": 8, "value_head_dim": 8, "num_key_heads": 2, "num_value_heads": 4}.items()
}
_LONG_ROPE = {"rope_type": "longrope", "rope_theta": 1e4, "short_factor": [1.0] * 4, "long_factor": [4.0] * 4}

FAST = {
    "mistral": _SLIDING,
    "starcoder2": _SLIDING,
    "olmo3": _MIXED,
    "gemma2": {**_GEMMA, "attn_logit_softcapping": 2.0, "final_logit_softcapping": 3.0},
    "gemma3_text": _GEMMA,
    "gemma3": _GEMMA,
    "mistral3": {**_SLIDING, "head_dim": 8},
    "gpt_oss": {**_MIXED, **_EXPERTS},
    "granite": {**_DENSE, "logits_scaling": 2.0, "embedding_multiplier": 3.0, "attention_multiplier": 0.2},
    "cohere": {**_DENSE, "logit_scale": 0.5},
    "cohere2": {**_MIXED, "logit_scale": 0.5},
    "phi3": {**_DENSE, "original_max_position_embeddings": 64, "rope_parameters": _LONG_ROPE},
}
GENERAL = {
    "stablelm": _DENSE,
    "falcon": {},
    "bloom": {},
    "gpt_neo": {"attention_types": [[["global", "local"], 1]], "window_size": WINDOW},
    "llama4_text": {**_DENSE, **_EXPERTS, "head_dim": 8, "intermediate_size_mlp": 48, "attention_chunk_size": WINDOW}
    | {"no_rope_layers": [1, 0], "floor_scale": 16, "attn_scale": 1.0},
    "lfm2": {**_DENSE, "layer_types": ["conv", "full_attention"]},
    "qwen3_next": {**_LINEAR, "num_experts": 2, "num_experts_per_tok": 2, "moe_intermediate_size": 16}
    | {"shared_expert_intermediate_size": 16},
    "qwen3_5_text": _LINEAR,
    "mamba": {"state_size": 4},
    "rwkv": {"attention_hidden_size": 32, "intermediate_size": 48},
}


def family_model(family, dtype=torch.float32, **overrides):
    tokens = {"vocab_size": len(tiny_tokenizer()), "bos_token_id": 0, "eos_token_id": 0, "pad_token_id": 1}
    # Larger weights than usual, so that attention is uneven and a cap bites.
    settings = copy.deepcopy({**_SIZES, **tokens, "initializer_range": 0.2, **(FAST | GENERAL)[family], **overrides})
    if family in ("gemma3", "mistral3"):
        vision = {**_SIZES, "intermediate_size": 16, "image_size": 16, "patch_size": 8}
        settings = {
            "text_config": settings,
            "vision_config": vision,
            "mm_tokens_per_image": 4,
            "initializer_range": 0.2,
        }
    torch.manual_seed(0)
    config = AutoConfig.for_model(family, **settings)
    auto = AutoModelForImageTextToText if family == "mistral3" else AutoModelForCausalLM
    if family == "rwkv":  # whose first weights some versions of transformers can draw only in float32
        return auto.from_config(config).to(dtype).eval().requires_grad_(False)
    return auto.from_config(config, dtype=dtype, attn_implementation="eager").eval().requires_grad_(False)


def backbone_of(model, name="tiny"):
    try:
        return CausalBackbone(copy.deepcopy(model), tiny_tokenizer(), name)
    except Unsteerable:
        return GeneralBackbone(copy.deepcopy(model), tiny_tokenizer(), name)


def ragged_texts(lengths=(40, 40, 17, 4)):
    """Texts that begin alike, so that a backbone may share their beginning."""
    drawn = torch.randint(2, 250, (len(lengths), max(lengths)), generator=torch.Generator().manual_seed(0))
    return [
        [0, *drawn[0, 1:20].tolist(), *row[20:]][:length] for row, length in zip(drawn.tolist(), lengths, strict=True)
    ]


@torch.no_grad()
def errors(backbone, model, texts, steps=4, whole=True):
    """The relative error of the logits after each text's last few tokens, fed one by one. [texts, steps].

    whole: whether one pass over a text gives all of its logits. With LongRoPE they depend on its length.
    """
    cache, _ = backbone.start([text[: len(text) - steps + 1] for text in texts], steps)
    columns = torch.tensor([text[-steps:] for text in texts]).T
    found = torch.stack([backbone.logits(backbone.step(cache, tokens)) for tokens in columns], 1)
    cuts = [
        (text[: len(text) - back], steps if whole else 1)
        for text in texts
        for back in range(1 if whole else steps)[::-1]
    ]
    passes = [model(torch.tensor([text]), use_cache=False).logits[0, -count:] for text, count in cuts]
    expected = torch.cat(passes).view_as(found).float()
    return (found - expected).std(-1) / expected.std(-1)
