"""Moving rows and slots about in the tensors of a cache, which are [rows, kv heads, slots, size]."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import pad

_SPARE = 16  # a tensor that has to grow takes a multiple of so many rows and slots, so that the next rows fit


def kept(tensors: Sequence[Tensor], rows: Sequence[int], reach: int) -> list[Tensor]:
    """These rows of each, in the same memory. Only the first `reach` slots of those that move are copied."""
    if holes := [at for at, row in enumerate(rows) if at != row]:
        targets, sources = torch.tensor([holes, [rows[at] for at in holes]], device=tensors[0].device)
        for tensor in tensors:
            tensor[targets, :, :reach] = tensor[sources, :, :reach]
    return [tensor[: len(rows)] for tensor in tensors]


def joined(first: Tensor, second: Tensor) -> Tensor:
    """The rows of both, filled out with zeros. They lie in the first one's memory if that has room."""
    rows, heads, slots, size = len(first) + len(second), *first.shape[1:]
    if has_room(first, second):
        whole = first.as_strided((rows, heads, slots, size), (heads * slots * size, slots * size, size, 1))
    else:
        most = max(slots, second.shape[2])
        whole = first.new_empty(rows + -rows % _SPARE, heads, most + -most % _SPARE, size)[:rows]
        fill(whole[: len(first)], first)
    fill(whole[len(first) :], second)
    return whole


def has_room(first: Tensor, second: Tensor) -> bool:
    needed = (len(first) + len(second)) * first.shape[1:].numel() * first.itemsize
    return first.shape[2] >= second.shape[2] and 0 < needed <= first.untyped_storage().nbytes()


def fill(target: Tensor, source: Tensor) -> None:
    """The source's slots, and then zeros."""
    target[:, :, : source.shape[2]] = source
    target[:, :, source.shape[2] :] = 0


def packed(pieces: Sequence[Tensor], lengths: Sequence[Tensor]) -> Tensor:
    """Each row's pieces end to end. lengths: the slots that each row uses of each piece but the last."""
    if len(pieces) == 1:
        return pieces[0]
    whole = pad(pieces[0], (0, 0, 0, sum(piece.shape[2] for piece in pieces[1:]))).contiguous()
    rows, start = torch.arange(len(whole), device=whole.device)[:, None], torch.zeros_like(lengths[0])
    for piece, before in zip(pieces[1:], lengths, strict=True):
        start = start + before
        whole[rows, :, start[:, None] + torch.arange(piece.shape[2], device=whole.device)] = piece.transpose(1, 2)
    return whole


def concatenated(tensors: Sequence[Tensor], dimension: int, size: int | None = None) -> Tensor:
    """Their rows, each cut or filled out with zeros to `size` in that dimension, or else to the largest."""
    size = max(each.shape[dimension] for each in tensors) if size is None else size
    later = (0, 0) * (tensors[0].dim() - 1 - dimension)
    return torch.cat([pad(each, (*later, 0, size - each.shape[dimension])) for each in tensors])
