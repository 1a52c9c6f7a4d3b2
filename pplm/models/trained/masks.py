"""The attention masks that make a generator of a masked language model.

Each takes `present`, [rows, slots], which is false for padding, and says what each slot sees: [rows, 1, from, to].
Padding sees itself, or its softmax would be over nothing.
"""

import torch
from torch import Tensor


def triangular(present: Tensor) -> Tensor:
    slots = torch.arange(present.shape[1], device=present.device)
    return ((slots <= slots[:, None]) & present[:, None, None]) | (slots == slots[:, None])


def seq2seq(present: Tensor, in_source: Tensor) -> Tensor:
    """The mask in which everything sees the whole source, which comes first. The target also sees its own past."""
    return triangular(present) | (in_source & present)[:, None, None]


def with_queries(present: Tensor) -> Tensor:
    """The mask for the slots and then a query for each, which sees what its slot sees and is seen by itself alone."""
    past = triangular(present)
    itself = torch.eye(present.shape[1], dtype=torch.bool, device=present.device).expand_as(past)
    return torch.cat([torch.cat([past, torch.zeros_like(past)], -1), torch.cat([past, itself], -1)], -2)
