"""What a head reads: the mean hidden state of a text, and of its beginnings."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from pplm.models.base import Backbone

# How much of a text each view holds. Steering sees unfinished texts, so a head learns from them too.
VIEWS = (1.0, 0.75, 0.5, 0.25)
_TOKENS_A_BATCH = 1024
BATCHES_A_SLICE = 16
_BYTES_A_SLICE = 4 * 2**20

_CHARACTERS_A_TOKEN = 16  # more than any real text averages


def example_context(backbone: Backbone[Any], text: str) -> list[int]:
    """A text's tokens, as far as one past the model's context, which shows that it was too long."""
    most = backbone.context_length + 1
    return backbone.context(text[: _CHARACTERS_A_TOKEN * most])[:most]


def counterfactual_shifts(backbone: Backbone[Any], sets: Sequence[Sequence[str]]) -> Tensor | None:
    """How each text's pooled state differs from that of the first in its set. [texts, hidden], if there are any."""
    if not sets:
        return None
    pooled = pooled_views(backbone, [example_context(backbone, text) for own in sets for text in own])[:, 0]
    return torch.cat([own[1:] - own[0] for own in pooled.split(list(map(len, sets)))])


@torch.no_grad()
def pooled_views(
    backbone: Backbone[Any], contexts: Sequence[Sequence[int]], raise_if_cancelled: Callable[[], None] = lambda: None
) -> Tensor:
    """Pooled hidden states, [texts, views, hidden], on the CPU. Of a text that is too long, the start is read."""
    contexts = [context[: backbone.context_length] for context in contexts]
    pooled = torch.empty(len(contexts), len(VIEWS), backbone.hidden_size)
    for batch in _batches(list(map(len, contexts))):
        raise_if_cancelled()
        sums = backbone.read([contexts[at] for at in batch]).cumsum(1).cpu()
        lengths = torch.tensor([len(contexts[at]) for at in batch])[:, None]
        counts = 1 + ((lengths - 1) * torch.tensor(VIEWS)).ceil().long()
        last_slots = sums.shape[1] - lengths + counts - 1
        pooled[batch] = sums[torch.arange(len(batch))[:, None], last_slots] / counts[..., None]
    return pooled


def slices(backbone: Backbone[Any], contexts: Sequence[Sequence[int]]) -> Iterator[list[int]]:
    """The texts in parts of a few seconds and megabytes. Each is whole batches, so reading by parts changes nothing."""
    most_texts = _BYTES_A_SLICE / (4 * len(VIEWS) * backbone.hidden_size)
    batches = list(_batches([min(len(context), backbone.context_length) for context in contexts]))
    part: list[int] = []
    first = 0
    for stop, batch in enumerate(batches, 1):
        part += batch
        if stop in (first + BATCHES_A_SLICE, len(batches)) or len(part) >= most_texts:
            yield part
            part, first = [], stop


def _batches(lengths: Sequence[int]) -> Iterator[list[int]]:
    """Texts of similar length, longest first, so that a lack of memory shows at once."""
    order = sorted(range(len(lengths)), key=lambda at: -lengths[at])
    start = 0
    while start < len(order):
        size = max(1, _TOKENS_A_BATCH // lengths[order[start]])
        yield order[start : start + size]
        start += size
