"""All that the engine asks of a model. Hidden states and logits are float32, whatever the weights are."""

from collections.abc import Mapping, Sequence
from dataclasses import MISSING, asdict, dataclass, fields
from typing import Protocol, Self, TypeVar, cast

import torch
from torch import Tensor

from pplm.models.requests import Context, PromptRequest
from pplm.models.vocabulary import Vocabulary
from pplm.spec.resolved import Resolved


class Cache(Protocol):
    mid_hidden: Tensor  # [rows, ...], the last step's token as it entered the upper half of the layers
    most_rows: int  # that it will ever hold, if its user has said so. No more are reserved.

    def select(self, rows: Tensor) -> Self:
        """A copy that holds these rows, in this order."""

    def perturbed(self, deltas: Tensor) -> Self:
        """A copy with ΔH added to each row's first slots, differentiable in it. deltas: [rows or 1, slots, features].

        The features are those of each layer's keys and then of its values, head by head.
        """

    def spread(self) -> Tensor:
        """For each feature, the standard deviation of its layer's keys or values."""

    def keep(self, rows: Sequence[int]) -> None:
        """Hold only these rows, in this order. Those that keep their place are not copied."""

    def joined(self, other: Self) -> Self:
        """A cache of these rows and then the other's, each at its own length. This one is used up."""

    def reorder(self, rows: Tensor) -> None:
        """Give each row the new tokens of the one named for it, which has the same context. For beams."""

    def expect(self, tokens: int) -> None:
        """Bound what attention reads: until the next call, no row will hold more new tokens than this."""

    def positions(self) -> Tensor:
        """Each slot's position in its row, negative for padding. [rows, slots]."""


class CacheGradient(Protocol):
    def norms(self) -> Tensor:
        """One Frobenius norm over keys and values together. [rows, layers]."""

    def descend(self, rates: Tensor) -> None:
        """Subtract rates × gradient from the cache, in place. rates: [rows, layers]."""


class Probe(Protocol):
    """A step that leaves the cache as it was, and can be differentiated with respect to it once."""

    @property
    def hidden(self) -> Tensor:
        """The token's hidden state. [rows, hidden]."""

    def gradient(self, at_hidden: Tensor, mask: Tensor | None) -> CacheGradient:
        """The cache's gradient, each slot's times its mask. mask: [rows, slots]."""

    def commit(self) -> None:
        """Add the token to the cache after all. No gradient can be taken afterwards."""


CacheT = TypeVar("CacheT", bound=Cache)


@dataclass(frozen=True)
class Provenance:
    model: str
    model_revision: str | None
    device: str
    device_name: str
    dtype: str
    adapter: str | None = None
    adapter_revision: str | None = None
    general_backbone: bool = False  # so that it has no `probe`, `look_ahead` or `read_after`

    def resolved(self) -> Resolved:
        """What a job records of it, which leaves out what does not apply."""
        always = {each.name for each in fields(self) if each.default is MISSING}
        return cast(Resolved, {name: value for name, value in asdict(self).items() if value or name in always})


class Backbone(Protocol[CacheT]):
    provenance: Provenance
    device: torch.device
    vocabulary_size: int
    hidden_size: int
    layers: int
    context_length: int
    cache_dtype: torch.dtype  # of what `start` makes. A copy for a gradient is in float32.
    cache_bytes_per_token: int
    weight_bytes: int
    eos_ids: Sequence[int]
    sampling_defaults: Mapping[str, float]  # those of `decoding` that its generation_config.json gives
    passes: int  # through the network so far
    can_join: bool  # whether its caches can be joined, so that a running batch can be refilled
    is_asynchronous: bool  # whether the host runs ahead of the device, so that reading a result costs time

    def __hash__(self) -> int: ...

    @property
    def vocabulary(self) -> Vocabulary: ...

    def context(self, prompt: str) -> list[int]:
        """What opens any text, then the prompt's tokens."""

    def build_context(self, request: PromptRequest) -> Context:
        """The tokens that a prompt becomes, with no pass through the network. Raises Refused."""

    def conditioning(self, requests: Sequence[PromptRequest], contexts: Sequence[Context]) -> Tensor | None:
        """What `start` needs of each row beside its tokens, such as a latent. [rows, ...]."""

    def encode(self, texts: Sequence[str]) -> list[list[int]]: ...

    def decode(self, tokens: Sequence[int]) -> str: ...

    def token_bytes(self) -> list[bytes]:
        """What each token adds to a text. Special tokens add nothing."""

    def read(self, contexts: Sequence[Sequence[int]]) -> Tensor:
        """Every token's hidden state, padded on the left with zeros. [rows, longest, hidden]."""

    def start(
        self, contexts: Sequence[Sequence[int]], new_tokens: int, conditioning: Tensor | None = None, prefix: int = 0
    ) -> tuple[CacheT, Tensor]:
        """A cache of each context but its last token, and the sum of those tokens' hidden states.

        prefix: how many first tokens the contexts share with those of a cache that this one may be joined with.
        """

    def read_after(self, cache: CacheT, texts: Sequence[Sequence[int]]) -> Tensor:
        """The hidden states of a text for each row, end to end, differentiable in the cache. [tokens, hidden].

        The cache must be a copy, as `select` and `perturbed` make. It is left as it was.
        """

    def upper_half(self, cache: CacheT, rows: Tensor) -> CacheT:
        """A copy of these rows that serves only probes with a `mid_hidden`, and so need not hold the lower layers."""

    def step(self, cache: CacheT, tokens: Tensor) -> Tensor:
        """Add a token to each row and return its hidden state. tokens: [rows]."""

    def logits(self, hidden: Tensor) -> Tensor: ...

    def output_vectors(self, tokens: Tensor) -> Tensor:
        """The gradient of each token's logit with respect to the hidden state. [..., hidden]."""

    def probe(self, cache: CacheT, tokens: Tensor, mid_hidden: Tensor | None = None) -> Probe:
        """A differentiable step. Given the plain pass's `mid_hidden`, the gradient reaches only the upper half."""

    def expect_probe(self, upper: CacheT, cache: CacheT, rows: Tensor) -> None:
        """An upper half's next probe will be of these rows' next tokens. Their step may then make it early."""

    def look_ahead(self, cache: CacheT, probs: Tensor, steps: int) -> Tensor:
        """Hidden states from feeding the expected embedding `steps` times, differentiable in `probs`.

        The cache is left as it was. probs: [rows, vocabulary]; the result: [rows, steps, hidden].
        """
