"""Tiny random-weight models with a real tokenizer, and a way to watch the decoder's distributions."""

import copy
import random
from functools import cache
from unittest.mock import patch

import numpy as np
import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedModel, PreTrainedTokenizerFast
from transformers.models.gpt2.modeling_gpt2 import GPT2MLP, GPT2Attention, GPT2PreTrainedModel
from transformers.pytorch_utils import Conv1D

from pplm.decode.decoder import Decoder
from pplm.models.loading import LoadedBackbones
from pplm.models.memory import tune_process
from pplm.models.pretrained.causal import CausalBackbone
from pplm.spec.attributes.head import HeadDefinition
from pplm.spec.generation.decoding import Decoding
from pplm.spec.generation.steering import Steering
from pplm.steering.bag.model import Bag
from pplm.steering.described.model import Described
from pplm.steering.head.model import Head
from pplm.steering.sequence import Sequence, Term
from pplm.steering.style.model import Style
from pplm.training.cache_fitting import SLOTS

WORDS = ["moon", "star", "orbit", "planet", "rocket", "war", "army", "tank", "sea", "tide", "coral", "reef", "lake"]
HIDDEN = 32
_LLAMA = {"intermediate_size": 48, "num_key_value_heads": 2}
FAMILIES = {
    "gpt2": {},
    "llama": _LLAMA,
    "qwen2": _LLAMA,
    "qwen3": {**_LLAMA, "head_dim": 16},
    "gpt_neox": {"intermediate_size": 48},
}

tune_process()
pretrained = LoadedBackbones("cpu")


@cache
def tiny_tokenizer():
    """Byte-level, with each of WORDS as one token after a space."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        special_tokens=["<|end|>"], initial_alphabet=pre_tokenizers.ByteLevel.alphabet(), show_progress=False
    )
    tokenizer.train_from_iterator([f" {word}" for word in WORDS], trainer)
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, bos_token="<|end|>", eos_token="<|end|>")


def _init_gpt2(model, module):
    """GPT-2's initialization. Versions of transformers differ in it, and tests rest on what these weights prefer."""
    PreTrainedModel._init_weights(model, module)
    if isinstance(module, Conv1D):
        module.weight.data.normal_(std=model.config.initializer_range)
    if isinstance(module, GPT2Attention | GPT2MLP):
        module.c_proj.weight.data.normal_(std=model.config.initializer_range / (2 * model.config.n_layer) ** 0.5)


@cache
@patch.object(GPT2PreTrainedModel, "_init_weights", _init_gpt2)
def stock_model(family="gpt2", **overrides):
    torch.manual_seed(0)
    sizes = {"hidden_size": HIDDEN, "num_hidden_layers": 2, "num_attention_heads": 4, "max_position_embeddings": 128}
    tokens = {"vocab_size": len(tiny_tokenizer()), "bos_token_id": 0, "eos_token_id": 0}
    # Larger than usual, so that attention is uneven and the next token depends on the context.
    config = AutoConfig.for_model(family, initializer_range=0.3, **sizes, **tokens, **FAMILIES.get(family, overrides))
    return AutoModelForCausalLM.from_config(config).eval().requires_grad_(False)


@cache
def tiny_backbone(family="gpt2", device="cpu", dtype=torch.float32):
    tokenizer = copy.deepcopy(tiny_tokenizer())
    if family.startswith("qwen"):
        tokenizer.bos_token = None  # as in the real ones
    return CausalBackbone(copy.deepcopy(stock_model(family)).to(device, dtype), tokenizer, f"tiny-{family}")


def random_head(seed=0, labels=("no", "yes", "maybe"), width=HIDDEN):
    draw = np.random.RandomState(seed)
    weight, bias = draw.normal(0, 0.3, (len(labels), width)), draw.normal(0, 0.1, len(labels))
    return HeadDefinition("tiny", labels, weight.astype("f4"), bias.astype("f4"))


def random_style(backbone):
    delta = torch.randn(
        SLOTS,
        backbone.cache_bytes_per_token // backbone.cache_dtype.itemsize,
        generator=torch.Generator().manual_seed(0),
    )
    return Style(backbone, delta.to(backbone.device))


def word_examples():
    """Sixty different texts for each of three labels, made of that label's words."""
    draw, kinds = random.Random(0), {"sky": WORDS[:5], "war": WORDS[5:8], "sea": WORDS[8:]}
    return [
        {"text": f" {' '.join(draw.choices(words, k=8))} {at}", "label": label}
        for label, words in kinds.items()
        for at in range(60)
    ]


def bag_term(backbone, words, pull=1.0):
    return Term(Bag(backbone, words), pull)


def head_term(backbone, definition, label="yes", pull=1.0):
    return Term(Head(backbone, definition, label), pull)


def make_sequence(backbone, prompt="The lake", terms=(), steering=None, stream="0", **decoding):
    steering, decoding = Steering(**steering or {}), Decoding(**{"max_new_tokens": 8, **decoding})
    decoding = decoding.allowing_repeats() if steering.method == "original" else decoding
    return Sequence(backbone.context(prompt), decoding, stream, terms, steering)


def every_kind_of_sequence(backbone):
    sky, rare = bag_term(backbone, WORDS[:6]), bag_term(backbone, ["coral reef", "moonlake"])
    away, head = bag_term(backbone, WORDS[6:], -1.0), head_term(backbone, random_head())
    original = {"method": "original", "stepsize": 0.1, "window_length": 3, "grad_length": 9, "horizon_length": 2}
    kinds = [
        ([], {}),
        ([sky], {}),
        ([rare, sky], {}),
        ([away], {}),
        ([head], {}),
        ([Term(Described(backbone, "the sea", ("a war", "the moon"))), sky], {}),
        ([Term(Described(backbone, "a war"), -1.0)], {}),
        ([Term(random_style(backbone)), head], {}),
        ([sky], original),
        ([head], original),
    ]
    rows = [
        make_sequence(backbone, prompt, terms, steering, str(at), max_new_tokens=length + at, top_p=0.9)
        for prompt, length in (("The lake", 5), ("", 12), ("The lake", 16))
        for at, (terms, steering) in enumerate(kinds)
    ]
    return rows, {"head": head.model}


def decode(backbone, rows, scored=None):
    return Decoder(backbone, rows, scored or {}).run()


def decode_watched(backbone, rows):
    """Each row's text, and for each of its steps the probability of every token that could be drawn."""
    decoder = Decoder(backbone, rows, {})
    steps = [[] for _ in rows]
    draw, records = decoder.batch.sampler.draw, list(decoder.batch.records)

    def watched(tokens, probs, step):
        numbers = map(records.index, decoder.batch.records)
        for number, row_tokens, row_probs in zip(numbers, tokens.tolist(), probs.tolist(), strict=True):
            steps[number].append(dict(zip(row_tokens, row_probs, strict=True)))
        return draw(tokens, probs, step)

    decoder.batch.sampler.draw = watched
    return list(zip(decoder.run(), steps, strict=True))
