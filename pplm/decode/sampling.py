"""Draws each sequence's next token under its own settings, from its own random numbers."""

from collections import abc
from typing import ClassVar

import torch
from torch import Tensor

from pplm.decode.constraints.repeats import repeating_tokens, repeating_words
from pplm.steering.sequence import Sequence, uniforms
from pplm.steering.softmax import likeliest
from pplm.steering.state import PerSequence, column


def prompt_history(sequences: list[Sequence], steps: int, device: torch.device) -> Tensor:
    """What a sampler checks for repeats: each prompt, after enough of -1 to shift `steps` new tokens in."""
    prompts = [[] if each.is_reply else list(each.context[1:]) for each in sequences]
    width = steps + max(map(len, prompts))
    return torch.tensor([[-1] * (width - len(prompt)) + prompt for prompt in prompts], device=device)


class Sampler(PerSequence):
    per_sequence: ClassVar[tuple[str, ...]] = (
        "_uniforms",
        "_top_k",
        "_top_p",
        "_min_new_tokens",
        "_penalty",
        "_ngram_size",
        "_eos_ids",
    )
    per_sequence += ("_presence", "_frequency")

    def __init__(
        self, batch: list[Sequence], vocabulary_size: int, eos_ids: abc.Sequence[int], device: torch.device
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
        self._presence = column((float(s.presence_penalty) for s in settings), device)
        self._frequency = column((float(s.frequency_penalty) for s in settings), device)
        self._counts_tokens = any(s.presence_penalty or s.frequency_penalty for s in settings)
        self._kinds = next((row.token_kinds for row in batch if row.token_kinds is not None), None)
        sizes = [row.decoding.no_repeat_ngram_size * (1 if row.token_kinds is None else -1) for row in batch]
        self._ngram_size, self._ngram_sizes = column(sizes, device), set(sizes) - {0}  # negative in words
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
        if self._counts_tokens:
            is_new = torch.arange(history.shape[1], 0, -1, device=step.device) <= step[:, None]
            counts = torch.zeros_like(log_probs).scatter_add_(1, seen, is_new.float())
            log_probs -= self._presence[:, None] * (counts > 0) + self._frequency[:, None] * counts
        for size in self._ngram_sizes:
            if size < 0 and self._kinds is not None:
                repeats = repeating_words(history, -size, self._kinds)
            else:
                repeats = repeating_tokens(history, size)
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
        """A token for each row, by the inverse of the cumulative distribution. A greedy row's numbers are all 0."""
        cumulative = probs.cumsum(-1)
        # A finished sequence may stay in the batch for longer than its numbers last.
        drawn = self._uniforms.gather(1, step[:, None].clamp(max=self._uniforms.shape[1] - 1))
        rank = (cumulative < drawn * cumulative[:, -1:]).sum(-1, keepdim=True)
        return tokens.gather(1, rank)[:, 0]
