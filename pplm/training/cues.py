"""Which words tell for each label, straight from its examples."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from pplm.models.base import Backbone

_MOST_TEXTS = 300


def label_cues(
    backbone: Backbone[Any],
    contexts: Sequence[Sequence[int]],
    pooled: Tensor,
    targets: Tensor,
    labels: int,
    raise_if_cancelled: Callable[[], None],
) -> Tensor:
    """For each label, a direction that raises the words that its texts hold, and those that the model expects there."""
    vocabulary = backbone.vocabulary
    means = torch.zeros(labels, 2, backbone.hidden_size)
    for label in targets.unique().tolist():
        raise_if_cancelled()
        own = (targets == label).nonzero()[:, 0]
        words = torch.stack([vocabulary.raising(contexts[at]) for at in own[:_MOST_TEXTS].tolist()])
        means[label] = torch.stack([pooled[own].mean(0), words.mean(0)])
    contrasts = means - means.mean(0)
    spreads = torch.stack([vocabulary.spread(contrast) for contrast in contrasts.flatten(0, 1)]).view(labels, 2, 1)
    return (contrasts / spreads).nan_to_num(0, 0, 0).sum(1)
