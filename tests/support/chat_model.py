"""A tiny random-weight chat model that writes short texts of real words, for the synthesizer's tests."""

import copy
from functools import cache

import torch

from pplm.models.pretrained.causal import CausalBackbone
from tests.support.models import WORDS, stock_model, tiny_tokenizer

TEMPLATE = "{% for m in messages %}{{ m.role }}:{{ m.content | trim }}<|end|>{% endfor %}"


class _Wordy(CausalBackbone):
    _is_wordy = False  # until it has been checked against the stock model

    def logits(self, hidden):
        logits = super().logits(hidden)
        return 0.3 * logits + self._prior if self._is_wordy else logits


@cache
def chat_backbone(template=TEMPLATE, context_length=2048):
    """It writes WORDS, and ends at a line break. Left alone, random weights write bytes that no row may hold."""
    model, tokenizer = copy.deepcopy(stock_model("llama")), copy.deepcopy(tiny_tokenizer())
    model.config.max_position_embeddings, tokenizer.chat_template = context_length, template
    backbone = _Wordy(model, tokenizer, "tiny-chat")
    backbone._prior, backbone._is_wordy = torch.full((backbone.vocabulary_size,), -30.0), True
    backbone._prior[[tokens[0] for tokens in backbone.encode([*(f" {word}" for word in WORDS), "\n"])]] = 0
    return backbone
