"""All that the engine asks of a model. Hidden states and logits are float32, whatever the weights are."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol, Self, TypeVar

import torch
from torch import Tensor


class Cache(Protocol):
    def select(self, rows: Tensor) -> Self:
        """A copy that holds these rows, in this order."""

    def positions(self) -> Tensor:
        """Each slot's position in its row, negative for padding. [rows, slots]."""


class CacheGradient(Protocol):
    def norms(self) -> Tensor:
        """One Frobenius norm over keys and values together. [layers, rows]."""

    def descend(self, rates: Tensor) -> None:
        """Subtract rates × gradient from the cache, in place. rates: [layers, rows]."""


class Probe(Protocol):
    """A step that leaves the cache as it was, and can be differentiated with respect to it once."""

    hidden: Tensor  # [rows, hidden], with no gradient
    logits: Tensor  # [rows, vocabulary]

    def gradient(self, at_logits: Tensor, mask: Tensor | None) -> CacheGradient:
        """The cache's gradient, each slot's times its mask. mask: [rows, slots]."""


CacheT = TypeVar("CacheT", bound=Cache)


@dataclass(frozen=True)
class Provenance:
    model: str
    model_revision: str | None
    device: str
    device_name: str
    dtype: str


class Backbone(Protocol[CacheT]):
    provenance: Provenance
    device: torch.device
    vocabulary_size: int
    hidden_size: int
    context_length: int
    cache_bytes_per_token: int
    weight_bytes: int
    eos_ids: Sequence[int]

    def context(self, prompt: str) -> list[int]:
        """A start token, then the prompt's tokens."""

    def encode(self, texts: Sequence[str]) -> list[list[int]]: ...

    def decode(self, tokens: Sequence[int]) -> str: ...

    def start(self, contexts: Sequence[Sequence[int]], new_tokens: int) -> tuple[CacheT, Tensor]:
        """A cache of each context but its last token, and the sum of those tokens' hidden states."""

    def step(self, cache: CacheT, tokens: Tensor) -> Tensor:
        """Add a token to each row and return its hidden state. tokens: [rows]."""

    def logits(self, hidden: Tensor) -> Tensor: ...

    def probe(self, cache: CacheT, tokens: Tensor) -> Probe: ...

    def look_ahead(self, cache: CacheT, probs: Tensor, steps: int, as_published: bool) -> Tensor:
        """Hidden states from feeding the expected embedding `steps` times, differentiable in `probs`.

        The cache is left as it was. probs: [rows, vocabulary]; the result: [rows, steps, hidden].
        `as_published` asks for the published script's rounding, at some cost in time.
        """
