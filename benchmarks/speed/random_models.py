"""Models of real sizes with random weights and a made-up tokenizer, for a machine with no network."""

from collections.abc import Sequence
from itertools import chain, product
from pathlib import Path
from string import ascii_lowercase
from typing import Any

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

from pplm.catalog.builtin import builtin_topics

CONFIGURATIONS: dict[str, dict[str, Any]] = {
    "random-gpt2-medium": {"model_type": "gpt2", "n_embd": 1024, "n_layer": 24, "n_head": 16},
    "random-llama-1b": {
        "model_type": "llama",
        "vocab_size": 128_256,
        "hidden_size": 2048,
        "intermediate_size": 8192,
        "num_hidden_layers": 16,
        "num_attention_heads": 32,
        "num_key_value_heads": 8,
        "tie_word_embeddings": True,
    },
    "random-qwen3-8b": {
        "model_type": "qwen3",
        "vocab_size": 151_936,
        "hidden_size": 4096,
        "intermediate_size": 12_288,
        "num_hidden_layers": 36,
        "num_attention_heads": 32,
        "num_key_value_heads": 8,
        "head_dim": 128,
    },
    "random-smollm2-360m": {
        "model_type": "llama",
        "vocab_size": 49_152,
        "hidden_size": 960,
        "intermediate_size": 2560,
        "num_hidden_layers": 32,
        "num_attention_heads": 15,
        "num_key_value_heads": 5,
        "tie_word_embeddings": True,
    },
}
_END = "<|end|>"
_CHAT = "{% for each in messages %}{{ each.role }} {{ each.content | trim }}<|end|>{% endfor %}"


def save_random_model(name: str, prompts: Sequence[str], dtype: torch.dtype, folder: Path) -> None:
    torch.manual_seed(0)
    config = AutoConfig.for_model(**CONFIGURATIONS[name], bos_token_id=0, eos_token_id=0)
    AutoModelForCausalLM.from_config(config, dtype=dtype).save_pretrained(folder)
    _tokenizer(prompts, config.vocab_size).save_pretrained(folder)


def _tokenizer(prompts: Sequence[str], size: int) -> PreTrainedTokenizerFast:
    """A made-up tokenizer: each word of the prompts and topics is a token, and four-letter strings are the rest."""
    splitter = pre_tokenizers.ByteLevel(add_prefix_space=False)
    texts = [*prompts, *(f" {word}" for topic in builtin_topics().values() for word in topic.words)]
    pieces = (piece for text in texts for piece, _ in splitter.pre_tokenize_str(text))
    fillers = ("Ġ" + "".join(letters) for letters in product(ascii_lowercase, repeat=4))
    spellings = list(dict.fromkeys(chain([_END, "?"], pieces, fillers)))[:size]
    tokenizer = Tokenizer(models.WordLevel({spelling: at for at, spelling in enumerate(spellings)}, unk_token="?"))
    tokenizer.pre_tokenizer, tokenizer.decoder = splitter, decoders.ByteLevel()
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, bos_token=_END, eos_token=_END, chat_template=_CHAT)
