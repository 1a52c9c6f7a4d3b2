"""What the backbones of trained generators share: their tokenizer, and the tokens that they must never write."""

from collections.abc import Callable, Sequence
from functools import partial

import torch

from pplm.models.cached import CachedBackbone
from pplm.models.requests import Context, PromptRequest
from pplm.models.trained.format import Network

_BANNED = -1e4  # finite, as gradients pass through the logits


class TrainedBackbone(CachedBackbone):
    def __init__(self, network: Network, name: str, revision: str) -> None:
        self.network = network.eval().requires_grad_(False)
        head, tokenizer = network.head, network.tokenizer
        bias = torch.zeros_like(head.weight[:, 0]) if head.bias is None else head.bias.detach().clone()
        bias[[*(tokenizer.special - {network.end_id}), *range(tokenizer.size, len(bias))]] = _BANNED
        super().__init__(network.language_model, head.weight, bias, name, revision)
        self._tokenizer, self.context_length = tokenizer, network.context_length
        self._start_id, self.eos_ids = network.start_id, [network.end_id]
        self._take_over()

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        return self._tokenizer.encode(texts)

    def decode(self, tokens: Sequence[int]) -> str:
        return self._tokenizer.decode(tokens)

    def token_bytes(self) -> list[bytes]:
        return self._tokenizer.token_bytes()

    def _spellings(self) -> list[str]:
        return self._tokenizer.spellings

    def _reply_to(self, request: PromptRequest, before: Sequence[int], after: int) -> Context:
        """The context of a source, which goes between special tokens and is cut as in training."""
        room = self.context_length - len(before) - 1 - request.new_tokens[-1]
        most = max(1, min(self.network.about["max_source_tokens"], room))
        render: Callable[[Sequence[int]], str] = self.decode
        if pointers := self.network.pointers:
            tokens, spans = pointers.source(request.texts[0])
            render = partial(pointers.render, spans)
        else:
            tokens = self.encode(request.texts)[0]
        cut = (f"are cut to the {most:,} tokens of a source that the model takes",) if len(tokens) > most else ()
        notes = cut + self._unknown(tokens[:most])
        return Context([*before, *tokens[:most], after], is_reply=True, render=render, notes=notes)

    def _unknown(self, tokens: Sequence[int]) -> tuple[str, ...]:
        lacking = self._tokenizer.unknown in tokens
        return ("have words with characters that the model lacks, which it reads as [UNK]",) if lacking else ()
