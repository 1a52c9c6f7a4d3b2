"""State that follows the rows of a batch as some of them leave."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import torch
from torch import Tensor

Owner = TypeVar("Owner")


class PerRow:
    """Every attribute that is a tensor has the rows as its first dimension. A token step changes them in place."""

    def keep(self, rows: Sequence[int]) -> None:
        """Hold only these rows, in this order."""
        index: Tensor | None = None
        for name, value in vars(self).items():
            if isinstance(value, Tensor):
                index = value.new_tensor(rows, dtype=torch.long) if index is None else index
                setattr(self, name, value[index])
            for part in value if isinstance(value, list) else [value]:
                if isinstance(part, PerRow):
                    part.keep(rows)


def stacked(tensors: Sequence[Tensor], filler: int = 0) -> Tensor:
    """Tensors of different shapes, each filled out at the end of every dimension."""
    shape = [max(sizes) for sizes in zip(*(tensor.shape for tensor in tensors), strict=True)]
    stack = tensors[0].new_full((len(tensors), *shape), filler)
    for at, tensor in enumerate(tensors):
        stack[at][tuple(map(slice, tensor.shape))] = tensor
    return stack


def by_row(owners: Sequence[Owner], read: Callable[[Owner], Tensor], filler: int = 0) -> Tensor:
    """What `read` gives for each row's owner, read once for each different one."""
    numbers = {owner: at for at, owner in enumerate(dict.fromkeys(owners))}
    stack = stacked([read(owner) for owner in numbers], filler)
    return stack[stack.new_tensor([numbers[owner] for owner in owners], dtype=torch.long)]
