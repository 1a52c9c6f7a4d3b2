"""A preallocated key/value cache."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from pplm.models.base import Probe
from pplm.models.kv import slots
from pplm.models.kv.low_rank import LowRank
from pplm.models.kv.shared_prompts import Shared, SharedSlots
from pplm.spec.limits import RESERVED_TOKENS

_PER_ROW = ("mid_hidden", "length")
Levels = tuple[Shared | None, Shared | None]  # a prefix, and what a group of rows has in common after it


class EarlyProbe(NamedTuple):
    """A probe that went through the model with a plain step, before it was asked for."""

    of_rows: Callable[["KVCache", list[int]], Probe]
    rows: list[int]  # its own that the cache still holds


@dataclass(eq=False)
class Lease:
    """A cache's claim on the static cache that its tables lie in. That is None once they have outgrown it."""

    static: object


@dataclass
class KVCache:
    """Each row's keys and values: first those that it shares with other rows, and then its own.

    Attention's slots run through the shared levels and then a row's own, each padded on the right.
    """

    # Each layer's keys and then its values, which are called tables. [rows, kv heads, capacity, size].
    # A copy is in float32, since a gradient step is often smaller than a 16-bit key's last bit.
    tables: list[Tensor]
    length: Tensor  # [rows], own slots in use
    mid_hidden: Tensor  # [rows, hidden], the last token as it entered the upper half of the layers
    openings: list[int]  # at least the own slots that each row had in use before its first step
    reach: int  # own slots that attention reads
    levels: Levels = (None, None)
    perturbation: LowRank | None = None  # of the shared levels
    first_layer: int = 0  # the model's layer that `tables` starts with
    conditioning: Tensor | None = None  # [rows, ...], what the backbone needs of each row beside its tokens
    spare: int = 0  # slots that a step uses beyond its token's
    most_rows: int = 0
    # No copy has the rest.
    has_stepped: bool = field(default=False, init=False)
    lease: Lease | None = field(default=None, init=False)
    # An upper half to probe during the next step, and its rows in this cache.
    follower: "tuple[KVCache, Tensor] | None" = field(default=None, init=False)
    early_probe: EarlyProbe | None = field(default=None, init=False)

    @property
    def keys(self) -> list[Tensor]:
        return self.tables[0::2]

    @property
    def values(self) -> list[Tensor]:
        return self.tables[1::2]

    @property
    def shared(self) -> list[Shared]:
        return [level for level in self.levels if level]

    @property
    def shared_slots(self) -> int:
        return sum(self._level_slots())

    def shared_by(self, rows: Tensor | None = None) -> SharedSlots:
        """What these rows share, or else all of them."""
        levels = self.shared if rows is None else [level.of_rows(rows.tolist()) for level in self.shared]
        return SharedSlots(levels, self.perturbation, self._arange(len(self.length)) if rows is None else rows)

    def expect(self, tokens: int) -> None:
        if self.perturbation:
            self.perturbation.expect_a_step()
            if self.perturbation.is_dearer_than_a_copy:
                vars(self).update(vars(self.select(self._arange(len(self.length)))), early_probe=None)
        reach = max(self.openings, default=0) + tokens + self.spare
        if tokens > RESERVED_TOKENS and self._lacks_a_slot():
            for at, table in enumerate(self.tables):
                self.tables[at] = pad(table, (0, 0, 0, RESERVED_TOKENS))
            self.lease = None
        self.reach = min(reach, self.tables[0].shape[2])

    def _lacks_a_slot(self) -> bool:
        return bool(len(self.length)) and int(self.length.max()) + self.spare >= self.tables[0].shape[2]

    def lengths(self) -> Tensor:
        """Each row's slots in use, shared and own."""
        return sum((level.lengths for level in self.shared), self.length)

    def positions(self) -> Tensor:
        start, columns = torch.zeros_like(self.length)[:, None], []
        for level in self.shared:
            own, lengths = self._arange(level.slots), level.lengths[:, None]
            columns.append(torch.where(own < lengths, start + own, -1))
            start = start + lengths
        return torch.cat([*columns, start + self._arange(self.reach)], 1)

    def in_use(self, new_slots: int = 0) -> Tensor:
        """Whether each slot holds a token, once each row has so many more. [rows, slots]."""
        shared = [self._arange(level.slots) < level.lengths[:, None] for level in self.shared]
        return torch.cat([*shared, self._arange(self.reach) < self.length[:, None] + new_slots], 1)

    def keep(self, rows: Sequence[int]) -> None:
        chosen = self.length.new_tensor(rows)
        # A graph reads past `reach`, where a row that overflowed may have left NaN.
        self.tables = slots.kept(self.tables, rows, self.tables[0].shape[2] if self.lease else self.reach)
        self.openings = [self.openings[row] for row in rows]
        for name in _PER_ROW:
            setattr(self, name, getattr(self, name)[chosen])
        self.conditioning = None if self.conditioning is None else self.conditioning[chosen]
        self.levels = self._levels_of(rows, 0)
        if self.perturbation:
            self.perturbation.keep(rows)
        self.follower = None
        if early := self.early_probe:
            self.early_probe = early._replace(rows=[early.rows[row] for row in rows])

    def select(self, rows: Tensor, first_layer: int = 0) -> Self:
        """A copy of these rows in which each holds all of its own keys and values."""
        chosen, lengths = self._own(rows, first_layer), [level.lengths[rows] for level in self.shared]
        groups = [level.groups[rows] for level in self.shared]
        for at, own in enumerate(chosen.tables):
            table = at + 2 * first_layer
            pieces = [
                level.tables[table].index_select(0, each) for level, each in zip(self.shared, groups, strict=True)
            ]
            if self.perturbation:
                over_slots, over_features = (factor[rows] for factor in self.perturbation.factors(table))
                for piece, factor in zip(pieces, over_slots.split([each.shape[2] for each in pieces], 3), strict=True):
                    piece += factor.mT @ over_features
            chosen.tables[at] = slots.packed([*pieces, own], lengths)
        chosen.length, chosen.reach = sum(lengths, chosen.length), chosen.reach + self.shared_slots
        chosen.openings = [opening + self.shared_slots for opening in chosen.openings]
        return chosen

    def perturbed(self, deltas: Tensor) -> Self:
        chosen = self.select(self._arange(len(self.length)))
        sizes = [table.shape[1] * table.shape[3] for table in self.tables]
        # A fitted ΔH is as large as the keys, so 16 bits hold it as well as them.
        dtype = torch.float32 if deltas.requires_grad else self.tables[0].dtype
        for at, own in enumerate(deltas.split(sizes, 2)):
            _, heads, capacity, _ = chosen.tables[at].shape
            by_head = pad(own.unflatten(2, (heads, -1)).transpose(1, 2), (0, 0, 0, capacity - own.shape[1]))
            chosen.tables[at] = (chosen.tables[at] + by_head).to(dtype)
        return chosen

    def spread(self) -> Tensor:
        whole = self.select(self._arange(len(self.length)))
        in_use = whole._arange(whole.tables[0].shape[2]) < whole.length[:, None]
        own = (table.transpose(1, 2)[in_use] for table in whole.tables)
        return torch.cat([each.std().expand(each[0].numel()) for each in own])

    def select_sharing(self, rows: Tensor, first_layer: int, group: int) -> Self:
        """A copy of these rows that goes on sharing what they share, and holds its perturbation in factors.

        group: the query heads that share a key head.
        """
        chosen, places = self._own(rows, first_layer), rows.tolist()
        chosen.levels, chosen.openings = self._levels_of(places, first_layer), [self.openings[row] for row in places]
        chosen.perturbation = LowRank.zero(chosen.tables, len(rows), self.shared_slots, group)
        return chosen

    def joined(self, other: Self) -> Self:
        """A cache of these rows and then the other's. It takes over this one's memory."""
        counts = len(self.length), len(other.length)
        prefix, groups = (
            Shared.joined(list(zip(pair, counts, strict=True))) for pair in zip(self.levels, other.levels, strict=True)
        )
        if self.lease and not slots.has_room(self.tables[0], other.tables[0]):
            self.lease.static = None
        for at, table in enumerate(other.tables):
            self.tables[at] = slots.joined(self.tables[at], table)
        whole = replace(
            self,
            openings=self.openings + other.openings,
            reach=max(self.reach, other.reach),
            levels=(prefix, groups),
            perturbation=None,
        )
        whole.lease, whole.has_stepped = self.lease, self.has_stepped
        for name in _PER_ROW:
            setattr(whole, name, torch.cat([getattr(self, name), getattr(other, name)]))
        if self.conditioning is not None and other.conditioning is not None:
            whole.conditioning = slots.concatenated((self.conditioning, other.conditioning), 1)
        if whole.shared and (some := self.perturbation or other.perturbation):
            first, second = (each._perturbation_within(whole, some.group) for each in (self, other))
            whole.perturbation = first.joined(second)
        return whole

    def reorder(self, rows: Tensor) -> None:
        for table in self.tables:
            new = table[:, :, min(self.openings) : self.reach]
            new.copy_(new[rows])

    def _own(self, rows: Tensor, first_layer: int) -> Self:
        """A copy of what these rows do not share."""
        return replace(
            self,
            tables=[table.index_select(0, rows).float() for table in self.tables[2 * first_layer :]],
            openings=[max(self.openings, default=0)] * len(rows),
            levels=(None, None),
            perturbation=None,
            first_layer=self.first_layer + first_layer,
            conditioning=None if self.conditioning is None else self.conditioning[rows],
            **{name: getattr(self, name)[rows] for name in _PER_ROW},
        )

    def _levels_of(self, rows: Sequence[int], first_layer: int) -> Levels:
        prefix, groups = (level and level.of_rows(rows, first_layer) for level in self.levels)
        return prefix, groups

    def _level_slots(self) -> list[int]:
        return [level.slots if level else 0 for level in self.levels]

    def _perturbation_within(self, whole: Self, group: int) -> LowRank:
        if self.perturbation:
            return self.perturbation.respaced(self._level_slots(), whole._level_slots())
        return LowRank.zero(self.tables, len(self.length), whole.shared_slots, group)

    def _arange(self, count: int) -> Tensor:
        return torch.arange(count, device=self.length.device)
