"""How far each row of a batch has got through the words of its bag."""

from collections.abc import Sequence

import torch
from torch import Tensor

from pplm.spec.attributes.bag import Bag
from pplm.steering.state import PerSequence, by_row, stacked


class BagProgress(PerSequence):
    """Each sequence's place in each form, [rows, forms]. A smaller bag is filled out with forms that none matches."""

    per_sequence = ("_words", "_lengths", "_starts", "_matched", "_uses", "_given_up")

    def __init__(self, bags: Sequence[Bag], retries: bool = False) -> None:
        """retries: whether a form that was begun and not finished is still wanted."""
        self._retries = retries
        distinct = list(dict.fromkeys(bags))
        self._words = by_row(bags, lambda bag: bag.forms.words)
        self._lengths = by_row(bags, lambda bag: (bag.forms.tokens >= 0).sum(1), 1)
        # One table for all rows, since a large bag of long phrases is megabytes.
        spellings = stacked([bag.forms.tokens for bag in distinct], -1)
        self._read = spellings.flatten().__getitem__
        starts = torch.arange(0, spellings.numel(), spellings.shape[2], device=spellings.device)
        self._starts = by_row(bags, lambda bag: starts.view(len(distinct), -1)[distinct.index(bag)])
        self._matched = torch.zeros_like(self._words)  # each form's tokens that the text ends with
        self._uses = torch.zeros_like(self._words)  # [rows, words]; there are no more words than forms
        # A form that was begun and not finished. Were it pressed again, "anemometer" would fill a text with "an".
        self._given_up = torch.zeros_like(self._words, dtype=torch.bool)

    def advance(self, tokens: Tensor) -> Tensor:
        """Whether each row's token finishes each form."""
        continues = self._next() == tokens[:, None]
        if not self._retries:
            self._given_up |= self.begun() & ~continues
        matched = torch.where(continues, self._matched + 1, self._read(self._starts) == tokens[:, None])
        complete = matched == self._lengths
        self._uses.scatter_add_(1, self._words, complete.long())
        self._matched.copy_(matched.masked_fill(complete, 0))
        return complete

    def words_used(self) -> Tensor:
        """How many different words each text has. [rows]."""
        return (self._uses > 0).sum(1)

    def begun(self) -> Tensor:
        """Whether the text ends inside each form."""
        return self._matched > 0

    def wanted(self) -> Tensor:
        """The next token of each form that is neither given up nor of a word already used, else -1."""
        return self._next().masked_fill((self._uses.gather(1, self._words) > 0) | self._given_up, -1)

    def completing(self) -> Tensor:
        """The token that would complete each form now, else -1."""
        return self._next().masked_fill(self._matched != self._lengths - 1, -1)

    def _next(self) -> Tensor:
        return self._read(self._starts + self._matched)
