"""What the backbones of trained generators share: their speller, and the tokens that they must never write."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import nn

from pplm.backbones.asks import Ask
from pplm.backbones.cached import CachedBackbone
from pplm.generators.tokenizer import Speller

_BANNED = -1e4  # finite, as gradients pass through the logits


class TrainedBackbone(CachedBackbone):
    def __init__(self, model: Any, head: nn.Linear, speller: Speller, end_id: int, name: str, revision: str) -> None:
        bias = torch.zeros_like(head.weight[:, 0]) if head.bias is None else head.bias.detach().clone()
        bias[[*(speller.special - {end_id}), *range(speller.size, len(bias))]] = _BANNED
        super().__init__(model, head.weight, bias, name, revision)
        self._speller, self.eos_ids = speller, [end_id]

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        return self._speller.encode(texts)

    def decode(self, tokens: Sequence[int]) -> str:
        return self._speller.decode(tokens)

    def _spellings(self) -> list[str]:
        return self._speller.spellings

    def _source(self, ask: Ask, trained_on: int, marks: int) -> tuple[list[int], tuple[str, ...]]:
        """Its first tokens, up to `trained_on`, and notes on what is lost. marks: the special tokens around it."""
        most = max(1, min(trained_on, self.context_length - marks - ask.new_tokens[-1]))
        tokens = self.encode(ask.texts)[0]
        cut = (f"are cut to the {most:,} tokens of a source that the model takes",) if len(tokens) > most else ()
        return tokens[:most], cut + self._unknown(tokens[:most])

    def _unknown(self, tokens: Sequence[int]) -> tuple[str, ...]:
        lacking = self._speller.unknown in tokens
        return ("have words with characters that the model lacks, which it reads as [UNK]",) if lacking else ()
