"""The parts of a PPLM step that both methods share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor

from pplm.backbones.protocol import Backbone, Cache
from pplm.engine.rows import Row, column

TINY = 1e-15


@dataclass(frozen=True)
class PlainPass:
    """The unperturbed model's view of the rows' texts so far."""

    step: int  # new tokens so far
    rows: Tensor  # [rows], their numbers in the batch, ascending
    tokens: Tensor  # [rows], x: the last of each text
    hidden: Tensor  # [rows, hidden], of x
    log_probs: Tensor  # [rows, vocabulary], log q
    past_sum: Tensor  # [rows, hidden], S: the sum of the hidden states before x
    past_count: Tensor  # [rows], n
    read_cache: Callable[[], Cache]

    @cached_property
    def cache(self) -> Cache:
        """U, which includes x. Only a look-ahead needs it, so a subset of rows copies it on first use."""
        return self.read_cache()

    def select(self, rows: Tensor) -> Self:
        """The same for some of its rows, given by their numbers in the batch."""
        if len(rows) == len(self.rows):
            return self
        at = torch.searchsorted(self.rows, rows)
        per_row = (self.tokens[at], self.hidden[at], self.log_probs[at], self.past_sum[at], self.past_count[at])
        return type(self)(self.step, rows, *per_row, lambda: self.cache.select(at))


class Method(ABC):
    """Steers some rows of a batch, in a perturbed cache of their own. Settings are indexed by number in the batch."""

    def __init__(self, backbone: Backbone[Any], batch: Sequence[Row], members: Sequence[int]) -> None:
        self.backbone = backbone
        self.rows = column(members, backbone.device)
        self.temperature = column((row.decoding.temperature for row in batch), backbone.device)

    @abstractmethod
    def steer(self, plain: PlainPass) -> Tensor:
        """Logits for the next token, with the temperature applied. `plain` holds just this method's rows."""

    @abstractmethod
    def keep(self, live: Tensor) -> None:
        """Forget the rows that have left the batch. live: a flag for every row of the batch."""
