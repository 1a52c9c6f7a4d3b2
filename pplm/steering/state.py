"""State that follows the sequences of a batch as some of them leave."""

from collections.abc import Callable, Iterable, Sequence
from typing import ClassVar, TypeVar

import torch
from torch import Tensor

Owner = TypeVar("Owner")


class PerSequence:
    """An object with state for each sequence of a batch. A token step changes its tensors in place."""

    # The attributes that hold it, beside those that base classes name. Each is a tensor or a list with a row for each
    # sequence, an object with a `keep` of its own, a tuple of such objects, or None.
    per_sequence: ClassVar[tuple[str, ...]] = ()

    def keep(self, rows: Sequence[int]) -> None:
        """Hold only these rows, in this order."""
        index: Tensor | None = None
        for name in {name for cls in type(self).__mro__ for name in vars(cls).get("per_sequence", ())}:
            value = getattr(self, name)
            if isinstance(value, Tensor):
                index = value.new_tensor(rows, dtype=torch.long) if index is None else index
                setattr(self, name, value[index])
            elif isinstance(value, list):
                setattr(self, name, [value[row] for row in rows])
            elif value is not None:
                for part in value if isinstance(value, tuple) else (value,):
                    part.keep(rows)


def column(values: Iterable[float], device: torch.device) -> Tensor:
    """One setting of every sequence, as a tensor."""
    return torch.tensor(list(values), device=device)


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
