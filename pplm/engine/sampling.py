"""Draws each row's next token under its own settings, from its own random numbers."""

from collections.abc import Sequence
from hashlib import shake_128

import numpy as np
import torch
from torch import Tensor

from pplm.attributes.per_row import PerRow
from pplm.engine.rows import Row, column

_BLOCK = 32


def uniforms(stream: str, count: int) -> Tensor:
    """Numbers in [0, 1) that depend on `stream` alone: not on the device, the batch or any library's version."""
    bits = np.frombuffer(shake_128(stream.encode()).digest(4 * count), "<u4")
    return torch.from_numpy((bits >> 8).astype(np.float32) / 2**24)


def likeliest(logits: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """`topk`, several times faster on a large vocabulary: the best tokens lie in the blocks with the best maxima."""
    rows, size = logits.shape
    if size < 8 * count * _BLOCK:
        return logits.topk(count)
    blocks = size // _BLOCK
    best = logits[:, : blocks * _BLOCK].unflatten(1, (_BLOCK, blocks)).amax(1).topk(count, sorted=False).indices
    within = (best[:, None] + blocks * torch.arange(_BLOCK, device=best.device)[:, None]).flatten(1)
    tokens = torch.cat([within, torch.arange(blocks * _BLOCK, size, device=best.device).expand(rows, -1)], 1)
    top, at = logits.gather(1, tokens).topk(count)
    return top, tokens.gather(1, at)


class Sampler(PerRow):
    def __init__(
        self, batch: Sequence[Row], vocabulary_size: int, eos_ids: Sequence[int], device: torch.device
    ) -> None:
        settings = [row.decoding for row in batch]
        top_k = [min(s.top_k or vocabulary_size, vocabulary_size) for s in settings]
        steps = max(s.max_new_tokens for s in settings)
        self._uniforms = torch.stack([uniforms(row.stream, steps) for row in batch]).to(device)
        self._uniforms *= column((not s.greedy for s in settings), device)[:, None]
        self._top_k, self._widest = column(top_k, device), max(top_k)
        self._top_p = column((s.top_p if s.top_p < 1 else torch.inf for s in settings), device)
        self._min_new_tokens = column((s.min_new_tokens for s in settings), device)
        self._penalty = column((s.repetition_penalty for s in settings), device)
        self._ngram_size = column((s.no_repeat_ngram_size for s in settings), device)
        self._ngram_sizes = {s.no_repeat_ngram_size for s in settings} - {0}
        self._eos_ids = torch.tensor(eos_ids, dtype=torch.long, device=device).expand(len(batch), -1)

    def constrained(self, logits: Tensor, history: Tensor, step: Tensor) -> Tensor:
        """Log-probabilities under the repetition settings and `min_new_tokens`, not normalised again.

        history: each row's prompt and new tokens, padded on the left with -1.
        """
        log_probs = logits.log_softmax(-1)
        # Padding stands in as token 0, and writes whatever that token is due.
        seen, is_seen = history.clamp(min=0), (history >= 0) | (history == 0).any(1, keepdim=True)
        # On log-probabilities, since logits have an arbitrary offset: GPT-2's lie near −100, where × 1.3 is a ban.
        log_probs.scatter_(1, seen, log_probs.gather(1, seen) * torch.where(is_seen, self._penalty[:, None], 1))
        for size in self._ngram_sizes:
            repeats = _repeating_tokens(history, size)
            banned = (repeats >= 0) & (self._ngram_size[:, None] == size)
            # Finite, so that a row with nothing else left still has a distribution.
            log_probs.scatter_add_(1, repeats.clamp(min=0), banned * -1e30)
        too_early = (step < self._min_new_tokens)[:, None]
        log_probs.scatter_(1, self._eos_ids, log_probs.gather(1, self._eos_ids).masked_fill(too_early, -torch.inf))
        return log_probs

    def distribution(self, logits: Tensor, history: Tensor, step: Tensor) -> tuple[Tensor, Tensor]:
        """The tokens that may come next, likeliest first, and their probabilities."""
        top, tokens = likeliest(self.constrained(logits, history, step), self._widest)
        ranks = torch.arange(self._widest, device=top.device)
        probs = top.masked_fill(ranks >= self._top_k[:, None], -torch.inf).softmax(-1)
        probs = probs.masked_fill((probs.cumsum(-1) - probs >= self._top_p[:, None]) & (ranks > 0), 0)
        return tokens, probs / probs.sum(-1, keepdim=True)

    def draw(self, tokens: Tensor, probs: Tensor, step: Tensor) -> Tensor:
        """By the inverse of the cumulative distribution. A greedy row's numbers are all 0."""
        cumulative = probs.cumsum(-1)
        rank = (cumulative < self._uniforms.index_select(1, step) * cumulative[:, -1:]).sum(-1, keepdim=True)
        return tokens.gather(1, rank)[:, 0]


def _repeating_tokens(history: Tensor, size: int) -> Tensor:
    """For each n-gram so far, its last token if the text now ends with the rest of it, else -1."""
    if history.shape[1] < size:
        return history[:, :0]
    ngrams = history.unfold(1, size, 1)
    ending = history[:, None, history.shape[1] - size + 1 :]
    return torch.where((ngrams[..., :-1] == ending).all(-1) & (ngrams[..., 0] >= 0), ngrams[..., -1], -1)
