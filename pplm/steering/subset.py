"""Some of a batch's rows, followed as others leave."""

from collections.abc import Sequence
from copy import copy

import torch
from torch import Tensor


def survivors(flags: Sequence[bool]) -> list[int]:
    """The flagged places, with the last ones moved into the gaps, so that a cache copies the fewest rows."""
    count = sum(flags)
    last = (at for at in range(count, len(flags)) if flags[at])
    return [at if flags[at] else next(last) for at in range(count)]


def is_worth_dropping(staying: int, rows: int, is_asynchronous: bool) -> bool:
    """Whether the finished rows should leave now. A GPU carries a few along for less than moving rows costs."""
    return staying < rows and rows - staying >= is_asynchronous * rows / 8


class Subset:
    """Some rows of a batch: `places` lists them on the host, and `index` on the device."""

    def __init__(self, places: Sequence[int], total: int, device: torch.device) -> None:
        self._total, self._device = total, device
        self._hold(list(places))

    def __len__(self) -> int:
        return len(self.places)

    def of(self, tensor: Tensor) -> Tensor:
        """Its rows of a tensor that has all of them."""
        return tensor if self.is_whole else tensor.index_select(0, self.index)

    def within(self, outer: "Subset") -> "Subset":
        """The same rows as places in what `outer` is some of."""
        inner = copy(outer)
        inner.places, inner.index = [outer.places[row] for row in self.places], self.of(outer.index)
        inner.is_whole = self.is_whole and outer.is_whole
        return inner

    def keep(self, rows: Sequence[int]) -> None:
        """Hold only these of its own rows, in this order."""
        self._hold([self.places[row] for row in rows])

    def follow(self, rows: Sequence[int]) -> list[int]:
        """The batch now holds only these rows. Returns which of its own it still has, in their new order."""
        moved = {old: new for new, old in enumerate(rows)}
        own = survivors([place in moved for place in self.places])
        self._total = len(rows)
        self._hold([moved[self.places[row]] for row in own])
        return own

    def _hold(self, places: list[int]) -> None:
        self.places = places
        self.index = torch.tensor(places, dtype=torch.long, device=self._device)
        self.is_whole = places == list(range(self._total))
