"""Tables of the words that tell for an attribute."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from pplm.models.base import Backbone
from pplm.steering.state import PerSequence, by_row

_MOST_WORDS = 2048  # which bounds the work for each token

# The scores, in standard deviations over the common words, at which a word starts to count and counts in full.
Ramp = tuple[float, float]


class WordTable:
    """How much each token tells for an attribute, from 0 to 1."""

    def __init__(self, backbone: Backbone[Any], scores: Tensor, ramp: Ramp) -> None:
        """scores: of each word of the backbone's vocabulary."""
        best = scores.topk(min(_MOST_WORDS, int((scores > ramp[0]).sum())))
        self.tokens = backbone.vocabulary.tokens[best.indices]
        self.values = ((best.values - ramp[0]) / (ramp[1] - ramp[0])).clamp(max=1)
        # The direction in which a hidden state raises these tokens' logits above the average word's. [hidden].
        self.raising = self.values @ (backbone.output_vectors(self.tokens) - backbone.vocabulary.centre)


class RowWords(PerSequence):
    """Each row's table, filled out with words of no value. [rows, words]."""

    per_sequence = ("tokens", "values", "unused")

    def __init__(self, tables: Sequence[WordTable]) -> None:
        self.tokens = by_row(tables, lambda table: table.tokens)
        self.values = by_row(tables, lambda table: table.values)
        self.unused = self.values.clone()

    def use(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """Each row's token's value, and the same or, if the row has used it before, 0."""
        matches = self.tokens == tokens[:, None]
        fresh = self.unused * matches
        self.unused -= fresh
        return (self.values * matches).sum(1), fresh.sum(1)
