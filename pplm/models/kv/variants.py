"""How a layer's attention departs from a plain causal softmax: a sliding window, a soft cap on scores, or sinks."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

_SCORES_AT_ONCE = 2**24
# How many tokens each key lies before each query: [rows or 1, tokens, slots]. Only a window asks for it.
Distances = Callable[[], Tensor]


@dataclass(frozen=True, eq=False)
class Variant:
    window: int | None = None  # the tokens that one sees, with itself
    softcap: float | None = None
    sinks: Tensor | None = None  # [heads], each one's score for attending to nothing

    def softmax(self, scores: Tensor, distances: Distances) -> Tensor:
        """Attention weights. scores: [rows, kv heads, group × tokens, slots], with -inf for what is hidden."""
        if self.softcap:
            scores = ((scores / self.softcap).tanh() * self.softcap).masked_fill(scores.isneginf(), -torch.inf)
        if self.window:
            too_far = (distances() >= self.window)[:, None, None]
            scores = scores.unflatten(2, (-1, too_far.shape[3])).masked_fill(too_far, -torch.inf).flatten(2, 3)
        if self.sinks is None:
            return scores.softmax(-1)
        sinks = self.sinks.view(scores.shape[1], -1, 1)
        sinks = sinks.expand(-1, -1, scores.shape[2] // sinks.shape[1]).reshape(scores.shape[1], -1, 1)
        return scores.softmax(-1) * (scores.logsumexp(-1, keepdim=True) - sinks).sigmoid()

    def slope(self, scores: Tensor) -> Tensor | None:
        """The soft cap's derivative at these scores, or None if there is no cap."""
        return 1 - (scores / self.softcap).tanh().square() if self.softcap else None

    def attend(
        self, query: Tensor, key: Tensor, value: Tensor, scale: float, visible: Tensor, distances: Distances
    ) -> Tensor:
        """Attention's output. visible: [rows, 1, tokens, slots], or its last two dimensions."""
        if self.window:
            visible = visible & (distances() < self.window)[:, None]
        if self.softcap is None and self.sinks is None:
            # A group's heads go in as more queries. With `enable_gqa` and a mask, CUDA would hold every score at once.
            group = query.shape[1] // key.shape[1]
            grouped, seen = query.reshape(*key.shape[:2], -1, query.shape[3]), visible.tile(group, 1)
            return scaled_dot_product_attention(grouped, key, value, seen, scale=scale).reshape(*query.shape[:3], -1)
        # No fused kernel takes these, so a few queries at a time keep the scores small.
        size = max(1, _SCORES_AT_ONCE // (len(query) * query.shape[1] * key.shape[2]))
        unwindowed = replace(self, window=None)
        query, key, value = query.float(), key.float(), value.float()
        visible, outputs = visible.expand(len(query), 1, -1, -1), []
        for queries, seen in zip((query * scale).split(size, 2), visible.split(size, 2), strict=True):
            scores = queries.unflatten(1, (key.shape[1], -1)) @ key[:, :, None].mT
            weights = unwindowed.softmax(scores.masked_fill(~seen[:, None], -torch.inf).flatten(2, 3), distances)
            outputs.append((weights @ value).view(*queries.shape[:3], -1))
        return torch.cat(outputs, 2)


PLAIN = Variant()
