"""A preallocated key/value cache."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from pplm.backbones.kv.shared_prompts import SharedPrefix, SharedPrompts

_PER_ROW = ("padding", "primed", "mid_hidden", "length")


@dataclass
class KVCache:
    """Each row's keys and values, padded on the left, with its own length and so its own slot for the next token.

    Slots are counted through the shared prompts, if there are any, and then through the rows' own tensors. A shared
    prefix comes before them all and has no slots. A step changes tensors in place and nothing else, so a CUDA graph
    can repeat it.
    """

    # Always float32: a step is often smaller than a half-precision key's last bit.
    keys: list[Tensor]  # for each layer, [rows, kv heads, capacity, head size]
    values: list[Tensor]
    padding: Tensor  # [rows]
    primed: Tensor  # [rows], slots that come before the text's and take up none of its positions
    mid_hidden: Tensor  # [rows, hidden], the last token as it entered the upper half of the layers
    length: Tensor  # [rows], slots in use
    opening: int  # the most own slots that a row had in use before its first step
    width: int  # own slots that attention reads
    prompts: SharedPrompts | None = None
    prefix: SharedPrefix | None = None
    first_layer: int = 0  # the model's layer that `keys` starts with
    conditioning: Tensor | None = None  # [rows, ...], what the backbone needs of each row beside its tokens
    spare: int = 0  # slots that a step uses beyond its token's

    @property
    def shared_slots(self) -> int:
        return self.prompts.keys[0].shape[2] if self.prompts else 0

    @property
    def prefix_length(self) -> int:
        return self.prefix.keys[0].shape[1] if self.prefix else 0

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
        for name in _PER_ROW:
            setattr(self, name, getattr(self, name)[chosen])
        self.conditioning = None if self.conditioning is None else self.conditioning[chosen]
        if prompts := self.prompts:
            self.prompts = replace(prompts, groups=prompts.groups[chosen], offsets=prompts.offsets[chosen])

    def select(self, rows: Tensor, first_layer: int = 0) -> Self:
        """A copy of these rows in which each holds all of its own keys and values, as a perturbation needs."""
        keys, values = ([stored[rows] for stored in own[first_layer:]] for own in (self.keys, self.values))
        if self.prompts:
            groups = self.prompts.groups[rows]
            for own, shared in ((keys, self.prompts.keys), (values, self.prompts.values)):
                for layer, prompts in enumerate(shared[first_layer:]):
                    own[layer] = pad(own[layer], (0, 0, self.shared_slots, 0))
                    torch.index_select(prompts, 0, groups, out=own[layer][:, :, : self.shared_slots])
        chosen = replace(
            self,
            keys=keys,
            values=values,
            opening=self.shared_slots + self.opening,
            width=self.shared_slots + self.width,
            prompts=None,
            prefix=None,
            first_layer=first_layer,
            conditioning=None if self.conditioning is None else self.conditioning[rows],
            **{name: getattr(self, name)[rows] for name in _PER_ROW},
        )
        if self.prefix:
            keys, values = (
                [stored.expand(len(rows), -1, -1, -1) for stored in layers[first_layer:]]
                for layers in (self.prefix.keys, self.prefix.values)
            )
            chosen._insert(keys, values, torch.full_like(rows, self.prefix_length))
        return chosen

    def joined(self, other: Self) -> Self:
        """A cache of these rows and then the other's. What rows shared is copied for each."""
        one, two = (each.select(torch.arange(len(each.length), device=each.length.device)) for each in (self, other))
        for name in _PER_ROW:
            setattr(one, name, torch.cat([getattr(one, name), getattr(two, name)]))
        one.keys = [_concatenated(pair, 2) for pair in zip(one.keys, two.keys, strict=True)]
        one.values = [_concatenated(pair, 2) for pair in zip(one.values, two.values, strict=True)]
        if one.conditioning is not None and two.conditioning is not None:
            one.conditioning = _concatenated((one.conditioning, two.conditioning), 1)
        one.opening, one.width = max(one.opening, two.opening), one.keys[0].shape[2]
        return one

    def reorder(self, rows: Tensor) -> None:
        for stored in self.keys + self.values:
            new = stored[:, :, self.opening : self.width]
            new.copy_(new[rows])

    def prepend(self, keys: Sequence[Tensor], values: Sequence[Tensor], counts: Tensor) -> None:
        """Give each row a primer: the last `counts` slots of its row of these. The cache must share nothing."""
        self._insert(keys, values, counts)
        self.primed = self.primed + counts

    def _insert(self, keys: Sequence[Tensor], values: Sequence[Tensor], counts: Tensor) -> None:
        added = keys[0].shape[2]
        # What is added ends where each row's text begins, so that padding stays all on the left.
        targets = (self.padding[:, None] + torch.arange(added, device=counts.device))[:, None, :, None]
        for own, layers in ((self.keys, keys), (self.values, values)):
            for layer, new in enumerate(layers):
                own[layer] = pad(own[layer], (0, 0, added, 0))
                own[layer].scatter_(2, targets.expand_as(new), new)
        self.padding = self.padding + added - counts
        self.length += added
        self.opening += added
        self.width += added


def _concatenated(tensors: Sequence[Tensor], dimension: int) -> Tensor:
    """Their rows, each filled out with zeros at the end of that dimension."""
    size, later = max(each.shape[dimension] for each in tensors), (0, 0) * (tensors[0].dim() - 1 - dimension)
    return torch.cat([pad(each, (*later, 0, size - each.shape[dimension])) for each in tensors])
