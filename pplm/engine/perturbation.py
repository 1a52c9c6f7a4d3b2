"""The parts of a PPLM step that both methods share."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from pplm.attributes.per_row import PerRow
from pplm.backbones.base import Backbone, Cache
from pplm.engine.pace import Pace
from pplm.engine.rows import Row, column
from pplm.engine.subset import Subset

TINY = 1e-15


@dataclass(frozen=True)
class PlainPass:
    """The unperturbed model's view of some rows' texts so far."""

    step: Tensor  # [1], new tokens so far
    tokens: Tensor  # [rows], x: the last of each text
    hidden: Tensor  # [rows, hidden], of x
    midway: Tensor  # [rows, ...], x as it entered the upper half of the layers
    past_sum: Tensor  # [rows, hidden], S: the sum of the hidden states before x
    past_count: Tensor  # [rows], n
    batch_cache: Cache
    members: Subset

    def cache(self) -> Cache:
        """U, which includes x. A copy, unless these are all of the batch's rows."""
        return self.batch_cache if self.members.is_whole else self.batch_cache.select(self.members.index)


class Method(PerRow, ABC):
    """Steers some rows of a batch, in a perturbed cache of their own."""

    def __init__(self, backbone: Backbone[Any], rows: Sequence[Row], cache: Cache, places: Tensor, pace: Pace) -> None:
        """cache: the batch's, which has yet to take the contexts' last tokens. places: these rows' in it."""
        self.backbone, self.pace = backbone, pace
        self.temperature = column((row.decoding.temperature for row in rows), backbone.device)[:, None]
        self.stepped = torch.zeros_like(places, dtype=torch.bool)  # whether the latest token took a gradient step

    def observe(self, plain: PlainPass, is_new: bool) -> None:
        """Take in each row's last token, which is a new one or the context's last."""

    def prepare(self, step: int) -> Hashable:
        """Between tokens. Returns whatever decides the next step's operations and their shapes."""
        return None

    @abstractmethod
    def steer(self, plain: PlainPass, log_q: Tensor) -> Tensor:
        """Logits for the next token, with the temperature applied. log_q: the plain pass's, [rows, vocabulary]."""
