"""A preallocated key/value cache."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from pplm.backbones.kv.shared_prompts import SharedPrompts


@dataclass
class KVCache:
    """Rows are padded on the left, so all of them write their next token to the same slot.

    Slots are counted through the shared prompts, if there are any, and then through the rows' own tensors. A step
    changes tensors in place and nothing else, so a CUDA graph can repeat it.
    """

    # Always float32: a step is often smaller than a half-precision key's last bit.
    keys: list[Tensor]  # for each layer, [rows, kv heads, capacity, head size]
    values: list[Tensor]
    padding: Tensor  # [rows]
    primed: Tensor  # [rows], slots that come before the text's and take up none of its positions
    midway: Tensor  # [rows, hidden], the last token as it entered the upper half of the layers
    length: Tensor  # [1], slots in use
    opening: int  # own slots in use before the first step
    width: int  # own slots that attention reads
    prompts: SharedPrompts | None = None
    first_layer: int = 0  # the model's layer that `keys` starts with
    given: Tensor | None = None  # [rows, ...], what the backbone holds of each row beside its tokens
    spare: int = 0  # slots that a step uses beyond its token's

    @property
    def shared_slots(self) -> int:
        return self.prompts.keys[0].shape[2] if self.prompts else 0

    def expect(self, tokens: int) -> None:
        self.width = min(self.opening + tokens + self.spare, self.keys[0].shape[2])

    def positions(self) -> Tensor:
        return self.slots() - self.padding[:, None]

    def slots(self) -> Tensor:
        return torch.arange(self.shared_slots + self.width, device=self.padding.device)

    def keep(self, rows: Sequence[int]) -> None:
        chosen = self.padding.new_tensor(rows)
        holes = self.padding.new_tensor([at for at, row in enumerate(rows) if at != row])
        moved = chosen[holes]
        for stored in self.keys + self.values:
            stored[holes, :, : self.width] = stored[moved, :, : self.width]
        self.keys = [stored[: len(rows)] for stored in self.keys]
        self.values = [stored[: len(rows)] for stored in self.values]
        self.padding, self.primed, self.midway = self.padding[chosen], self.primed[chosen], self.midway[chosen]
        self.given = None if self.given is None else self.given[chosen]
        if self.prompts:
            self.prompts = replace(self.prompts, groups=self.prompts.groups[chosen], seats=self.prompts.seats[chosen])

    def select(self, rows: Tensor, first_layer: int = 0) -> Self:
        keys, values = ([stored[rows] for stored in own[first_layer:]] for own in (self.keys, self.values))
        if self.prompts:
            groups = self.prompts.groups[rows]
            for own, shared in ((keys, self.prompts.keys), (values, self.prompts.values)):
                for layer, prompts in enumerate(shared[first_layer:]):
                    own[layer] = pad(own[layer], (0, 0, self.shared_slots, 0))
                    torch.index_select(prompts, 0, groups, out=own[layer][:, :, : self.shared_slots])
        per_row = self.padding[rows], self.primed[rows], self.midway[rows]
        sizes = self.shared_slots + self.opening, self.shared_slots + self.width
        given = None if self.given is None else self.given[rows]
        return type(self)(keys, values, *per_row, self.length.clone(), *sizes, None, first_layer, given, self.spare)

    def reorder(self, rows: Tensor) -> None:
        for stored in self.keys + self.values:
            new = stored[:, :, self.opening : self.width]
            new.copy_(new[rows])

    def prepend(self, keys: Sequence[Tensor], values: Sequence[Tensor], counts: Tensor) -> None:
        """Put the last `counts` slots of each row of these before that row's text. The cache must share no prompts."""
        added = keys[0].shape[2]
        # Each row's primer ends where its text begins, so that padding stays all on the left.
        targets = (self.padding[:, None] + torch.arange(added, device=counts.device))[:, None, :, None]
        for own, primers in ((self.keys, keys), (self.values, values)):
            for layer, primer in enumerate(primers):
                own[layer] = pad(own[layer], (0, 0, added, 0))
                own[layer].scatter_(2, targets.expand_as(primer), primer)
        self.padding, self.primed = self.padding + added - counts, self.primed + counts
        self.length += added
        self.opening += added
        self.width += added
