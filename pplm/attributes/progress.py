"""How far each row of a batch has got through a bag's words."""

import torch
from torch import Tensor

from pplm.attributes.bag import Bag


class BagProgress:
    def __init__(self, bag: Bag, rows: int) -> None:
        self._tokens, self._words, *_ = bag.forms
        self._lengths = (self._tokens >= 0).sum(1)
        self._forms = torch.arange(len(self._words), device=self._words.device)
        self._matched = self._words.new_zeros(rows, len(self._words))  # each form's tokens that the text ends with
        self._uses = torch.zeros_like(self._matched)  # [rows, words]; there are no more words than forms
        # A form that was begun and not finished. Were it pressed again, "anemometer" would fill a text with "an".
        self._given_up = torch.zeros_like(self._matched, dtype=torch.bool)

    def advance(self, rows: Tensor, tokens: Tensor) -> Tensor:
        """Whether each row's token finishes each form. [rows, forms]."""
        before, tokens = self._matched[rows], tokens[:, None]
        continues = self._tokens[self._forms, before] == tokens
        self._given_up[rows] |= (before > 0) & ~continues
        matched = torch.where(continues, before + 1, self._tokens[:, 0] == tokens)
        complete = matched == self._lengths
        self._uses[rows] = self._uses[rows].index_add(1, self._words, complete.long())
        self._matched[rows] = matched.masked_fill(complete, 0)
        return complete

    def words_used(self, rows: Tensor) -> Tensor:
        return (self._uses[rows] > 0).sum(1)

    def begun(self, rows: Tensor) -> Tensor:
        """Whether the text ends inside each form. [rows, forms]."""
        return self._matched[rows] > 0

    def wanted(self, rows: Tensor) -> Tensor:
        """The next token of each form that is neither given up nor of a word already used, else -1. [rows, forms]."""
        open_forms = (self._uses[rows][:, self._words] == 0) & ~self._given_up[rows]
        return torch.where(open_forms, self._tokens[self._forms, self._matched[rows]], -1)

    def completing(self, rows: Tensor) -> Tensor:
        """The token that would complete each form now, else -1. [rows, forms]."""
        matched = self._matched[rows]
        return torch.where(matched == self._lengths - 1, self._tokens[self._forms, matched], -1)
