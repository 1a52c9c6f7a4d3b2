"""How far each row of a batch has got through the words of its bag."""

from collections.abc import Sequence

import torch
from torch import Tensor

from pplm.steering.bag.model import Bag
from pplm.steering.state import PerSequence, by_row, stacked

PATIENCE_TOKENS = 8  # Only the bag's own words count in its score, so after so many tokens with none, they are overdue.
MOST_OVERDUE_BONUS = 14.0
RUN_ON_PENALTY = 8.0  # A word of several tokens that is finished should not grow into another.


class BagProgress(PerSequence):
    """Each sequence's place in each form, [rows, forms]. A smaller bag is filled out with forms that none matches."""

    per_sequence = ("_words", "_lengths", "_starts", "_matched", "_uses", "_given_up", "runs_on", "_may_run_on")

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
        self.runs_on = by_row(bags, lambda bag: bag.forms.may_run_on)
        self._may_run_on = self.runs_on.new_zeros(len(bags))  # whether the text ends with such a form
        # A vocabulary has many thousands, which most bags can do without.
        self._suffixes = bags[0].backbone.vocabulary.suffixes[: None if self.runs_on.any() else 0]

    def advance(self, tokens: Tensor) -> Tensor:
        """Whether each row's token finishes a form."""
        continues = self._next() == tokens[:, None]
        if not self._retries:
            self._given_up |= self.begun() & ~continues
        matched = torch.where(continues, self._matched + 1, self._read(self._starts) == tokens[:, None])
        complete = matched == self._lengths
        self._uses.scatter_add_(1, self._words, complete.long())
        self._matched.copy_(matched.masked_fill(complete, 0))
        self._may_run_on.copy_((complete & self.runs_on).any(1))
        return complete.any(1)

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

    def overdue_bonus(self, step: Tensor, each_token: float) -> Tensor:
        """A bonus that grows for as long as a text has none of the words. [rows, 1]."""
        overdue = (step - PATIENCE_TOKENS) * (self.words_used() == 0)
        return (overdue * each_token).clamp(0, MOST_OVERDUE_BONUS)[:, None]

    def run_on_penalties(self) -> tuple[Tensor, Tensor]:
        """The tokens that would make a longer word, and what to add to their logits."""
        return self._suffixes.expand(len(self.runs_on), -1), -RUN_ON_PENALTY * self._may_run_on[:, None]

    def _next(self) -> Tensor:
        return self._read(self._starts + self._matched)


def once_each(tokens: Tensor, sizes: Tensor) -> tuple[Tensor, Tensor]:
    """Tokens and sizes, where a token that several forms share gets only the largest of theirs. -1 gets none."""
    sizes, by_size = (sizes * (tokens >= 0)).sort(descending=True, stable=True)
    tokens, by_token = tokens.gather(1, by_size).sort(stable=True)
    is_first = tokens.diff(prepend=torch.full_like(tokens[:, :1], -1)) != 0
    return tokens.clamp(min=0), sizes.gather(1, by_token) * is_first
