"""A logits processor: all that the decoder knows of steering. Each steering method is one."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import torch
from torch import Tensor

from pplm.models.base import Backbone, Cache
from pplm.steering.sequence import Sequence
from pplm.steering.state import PerSequence
from pplm.steering.subset import Subset

TINY = 1e-15


@dataclass(frozen=True)
class Group:
    """The sequences of a batch that share a processor, just after their prefill."""

    backbone: Backbone[Any]
    sequences: list[Sequence]
    cache: Cache  # the batch's, which has yet to take the contexts' last tokens
    rows: Tensor  # these sequences' in it
    new_tokens: int  # the steps to set memory aside for. Only an open-ended text takes more.


@dataclass(frozen=True)
class PlainPass:
    """The unperturbed model's view of a group's texts so far: the paper's equation 2, with no ΔH."""

    step: Tensor  # [rows], new tokens so far
    tokens: Tensor  # [rows], xₜ: the last of each text
    hidden: Tensor  # [rows, hidden], of xₜ
    mid_hidden: Tensor  # [rows, ...], xₜ as it entered the upper half of the layers
    past_sum: Tensor  # [rows, hidden], the sum of the hidden states before xₜ
    past_count: Tensor  # [rows], how many those are
    batch_cache: Cache
    members: Subset

    def cache(self) -> Cache:
        """The unperturbed cache, which includes xₜ. A copy, unless these are all of the batch's rows."""
        return self.batch_cache if self.members.is_whole else self.batch_cache.select(self.members.index)

    def of(self, some: Subset) -> "PlainPass":
        """The view of some of its rows."""
        tensors = self.step, self.tokens, self.hidden, self.mid_hidden, self.past_sum, self.past_count
        step, tokens, hidden, mid_hidden, past_sum, past_count = map(some.of, tensors)
        members = some.within(self.members)
        return PlainPass(step, tokens, hidden, mid_hidden, past_sum, past_count, self.batch_cache, members)

    def mean_states(self) -> Tensor:
        """Each text's mean hidden state. [rows, hidden]."""
        return (self.past_sum + self.hidden) / (self.past_count[:, None] + 1)


class LogitsProcessor(PerSequence, ABC):
    """Changes the next-token logits of a group of sequences.

    The decoder calls `observe` once for the contexts, and then `prepare`, `process` and `observe` for each token.
    It should read no tensor on the host, which would have a GPU wait for Python.
    """

    per_sequence: ClassVar[tuple[str, ...]] = ("stepped",)
    # Whether it runs the model itself, apart from the processors of sequences that join the batch later.
    runs_separate_passes = False

    def __init__(self, group: Group) -> None:
        self.backbone = group.backbone
        self.stepped = torch.zeros_like(group.rows, dtype=torch.bool)  # whether the latest token took a gradient step

    def observe(self, plain: PlainPass, is_new: bool) -> None:
        """Take in each sequence's last token, which is a new one or the context's last."""

    def prepare(self, steps: list[int]) -> None:
        """Get ready for a step. steps: each sequence's new tokens so far."""

    def has_cut_short(self, row: int, last_token: int) -> bool:
        """Whether it made this sequence, which has just drawn its last token, end early for lack of tokens."""
        return False

    def take_in(self, other: Self) -> bool:
        """Take the sequences of a later processor of its kind after its own, if it can, and say whether it did."""
        return False

    @abstractmethod
    def process(self, plain: PlainPass, logits: Tensor) -> Tensor:
        """New logits, before the temperature. [rows, vocabulary].

        The first processor is handed the plain log-probabilities. None may change `logits` in place.
        """


ProcessorFactory = Callable[[Group], LogitsProcessor]


class Method(LogitsProcessor):
    """A processor that steers by its sequences' `terms`, under their `steering` settings."""

    runs_separate_passes = True
    cache_copies: ClassVar[float] = 0  # of each sequence's, which bounds a batch's size

    @staticmethod
    def variant(sequence: Sequence) -> Hashable:
        """What sequences must agree in to share a processor. None leaves the sequence unsteered."""
        return True
