"""What a head reads: the mean hidden state of a text, and of its beginnings."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from pplm.backbones.protocol import Backbone

# How much of a text each view holds. Steering sees unfinished texts, so a head learns from them too.
VIEWS = (1.0, 0.75, 0.5, 0.25)
_TOKENS_A_BATCH = 1024


@torch.no_grad()
def pooled_views(
    backbone: Backbone[Any], contexts: Sequence[Sequence[int]], on_progress: Callable[[int], None]
) -> Tensor:
    """[texts, views, hidden], on the CPU. `on_progress` gets the number of texts read so far."""
    pooled = torch.empty(len(contexts), len(VIEWS), backbone.hidden_size)
    done = 0
    for batch in _batches(contexts):
        sums = backbone.read([contexts[at] for at in batch]).cumsum(1).cpu()
        lengths = torch.tensor([len(contexts[at]) for at in batch])[:, None]
        counts = 1 + ((lengths - 1) * torch.tensor(VIEWS)).ceil().long()
        last_slots = sums.shape[1] - lengths + counts - 1
        pooled[batch] = sums[torch.arange(len(batch))[:, None], last_slots] / counts[..., None]
        on_progress(done := done + len(batch))
    return pooled


def _batches(contexts: Sequence[Sequence[int]]) -> Iterator[list[int]]:
    """Texts of similar length, longest first, so that a lack of memory shows at once."""
    order = sorted(range(len(contexts)), key=lambda at: -len(contexts[at]))
    start = 0
    while start < len(order):
        size = max(1, _TOKENS_A_BATCH // len(contexts[order[start]]))
        yield order[start : start + size]
        start += size
