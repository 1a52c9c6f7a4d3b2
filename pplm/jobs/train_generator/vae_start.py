"""A VAE before its first step: small and random, or made of a pretrained encoder and decoder."""

from collections import Counter
from typing import Any

import torch
from transformers import AutoConfig

from pplm.jobs.train_generator import vocabularies
from pplm.jobs.train_generator.spec import VaeSpec
from pplm.models.pretrained.causal import refuse_as_decoder
from pplm.models.pretrained.files import load_causal, load_masked
from pplm.models.trained.format import saved_config
from pplm.models.trained.tokenizer import TextTokenizer
from pplm.models.trained.vae.network import VaeNetwork

WIDTH, ENCODER_LAYERS, DECODER_LAYERS = 256, 2, 3
_SMOOTHING = 2.0  # counts added to every token under every label


def about_examples(spec: VaeSpec) -> dict[str, Any]:
    """What every design of VAE stores of its spec."""
    return {
        "kind": "vae",
        "labels": spec.labels(),
        "label_counts": [count for _, count in sorted(Counter(e.label for e in spec.examples if e.label).items())],
        "has_pairs": spec.has_pairs,
        "learns_means": bool(spec.mean_share),
        **spec.model_dump(include={"latent_size", "flow_steps", "max_source_tokens"}),
    }


def without_dropout(config: dict[str, Any]) -> dict[str, Any]:
    return config | {name: 0.0 for name in config if name.endswith(("pdrop", "dropout"))}


def new_vae(spec: VaeSpec) -> VaeNetwork:
    about = about_examples(spec)
    network = _pretrained(spec.encoder, spec.decoder, about) if spec.encoder and spec.decoder else _small(spec, about)
    if network.labels:
        _count_words(network, spec)
    return network


def _small(spec: VaeSpec, about: dict[str, Any]) -> VaeNetwork:
    saved = vocabularies.learnt(text for each in spec.examples for text in (each.output, each.source) if text)
    positions = max(512, spec.max_source_tokens + spec.max_text_tokens + 2)
    shared = {"vocab_size": TextTokenizer(saved).size, "max_position_embeddings": positions, "initializer_range": 0.04}
    encoder = {"dim": WIDTH, "n_layers": ENCODER_LAYERS, "n_heads": 4, "hidden_dim": 2 * WIDTH, "pad_token_id": None}
    decoder = {"n_embd": WIDTH, "n_layer": DECODER_LAYERS, "n_head": 4, "n_inner": 3 * WIDTH}
    encoder_config = AutoConfig.for_model("distilbert", **shared, **encoder)
    decoder_config = AutoConfig.for_model("gpt2", bos_token_id=0, eos_token_id=0, **shared, **decoder)
    return VaeNetwork(
        about
        | {
            "encoder": without_dropout(saved_config(encoder_config)),
            "decoder": without_dropout(saved_config(decoder_config, activation_function="gelu")),
            "speller": saved,
            "tokens": {"start": 0, "end": 0, "cls": 0, "blank": 1},
            "shares_embeddings": True,
            "origin": {},
        }
    )


def _pretrained(encoder_name: str, decoder_name: str, about: dict[str, Any]) -> VaeNetwork:
    encoder, decoder = load_masked(encoder_name), load_causal(decoder_name)
    end, start = decoder.tokenizer.eos_token_id, decoder.tokenizer.bos_token_id
    tokens = {"start": end if start is None else start, "end": end}
    tokens |= {"cls": encoder.tokenizer.cls_token_id, "blank": encoder.tokenizer.mask_token_id}
    network = VaeNetwork(
        about
        | {
            "encoder": saved_config(encoder.model.config),
            "decoder": saved_config(decoder.model.config),
            "speller": vocabularies.pretrained(decoder.tokenizer),
            "encoder_speller": vocabularies.pretrained(encoder.tokenizer),
            "tokens": tokens,
            "shares_embeddings": False,
            "origin": {"encoder_revision": encoder.revision, "decoder_revision": decoder.revision},
        }
    )
    network.encoder.load_state_dict(encoder.model.base_model.state_dict())
    network.decoder.load_state_dict(decoder.model.state_dict())
    refuse_as_decoder(decoder.model, decoder.tokenizer, decoder_name)  # now, and not after the training
    return network


def _count_words(network: VaeNetwork, spec: VaeSpec) -> None:
    counts = torch.zeros_like(network.word_log_probs)
    for at, label in enumerate(network.labels):
        texts = network.encoder_tokenizer.encode([each.output for each in spec.examples if each.label == label])
        tokens = torch.tensor([token for text in texts for token in text], dtype=torch.long)
        counts[at] = tokens.bincount(minlength=counts.shape[1])
    # Each label at the mean size, so that a token which no text has tells for none.
    counts = counts * counts.sum(1).mean() / counts.sum(1, keepdim=True).clamp(min=1) + _SMOOTHING
    network.word_log_probs.copy_((counts / counts.sum(1, keepdim=True)).log())
