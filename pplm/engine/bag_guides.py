"""Steering toward a bag of words, and away from one."""

from collections.abc import Iterator, Sequence
from hashlib import sha256
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from pplm.attributes.bag import Bag
from pplm.attributes.per_row import by_row, stacked
from pplm.attributes.progress import BagProgress
from pplm.backbones.base import Backbone
from pplm.engine.guide import Guide, RowWords, WordTable
from pplm.engine.perturbation import TINY, PlainPass
from pplm.engine.rows import column
from pplm.engine.sampling import uniforms

# All at strength 1. Budgets are in nats a token, bonuses in logits, and ramps in standard deviations of likeness.
BUDGET = 0.3
GOAL_WORDS = 3.0
FIRST_BONUS = 6.0
LAST_BONUS = 2.0  # on the eve of the goal
LATE_BONUS = 1.0  # after it
RELATED = (2.0, 7.0)
RESTING_SHARE = 0.2
RESTING_PENALTY = 1.5
NEVER_RESTING = 8  # a bag keeps at least so many words in play

# For words of several tokens.
FRAGMENT_SHARE = 0.5
FINISHING_BONUS = 8.0
RUN_ON_PENALTY = 8.0
PRIMED_BUDGET = 0.45
PRIMER_WORDS = 6
_PRIMER_CHARACTERS = 100
PATIENCE_TOKENS = 8
OVERDUE_BONUS = 0.6  # more for each token after those, until the text has one of the bag's own words
MOST_OVERDUE_BONUS = 14.0

AWAY_BUDGET = 0.5
AWAY_PENALTY = 8.0
AWAY_RELATED = (1.0, 4.0)

_tables: WeakKeyDictionary[Bag, dict[tuple[float, float], WordTable]] = WeakKeyDictionary()


def _related(backbone: Backbone[Any], bag: Bag, ramp: tuple[float, float]) -> WordTable:
    """Kept for as long as the bag is, which is for all of a job's batches."""
    tables = _tables.setdefault(bag, {})
    if ramp not in tables:
        likeness, words = backbone.vocabulary.likeness(bag.whole_tokens), backbone.vocabulary.tokens
        # The bag's own words are left to `progress`, which follows those of several tokens.
        others = ~torch.isin(words, bag.forms.tokens[bag.forms.tokens[:, 1] < 0, 0])
        table = WordTable(backbone, words[others], likeness[others], ramp)
        # The loss is how far the words' logits lie below the average word's. Unlike −log Σ p[word], it asks for the
        # whole topic and not its likeliest word, and its gradient at the hidden state is a constant.
        table.raising += (backbone.output_vectors(bag.whole_tokens) - backbone.vocabulary.centre).sum(0)
        tables[ramp] = table
    return tables[ramp]


def primer_words(bag: Bag, stream: str) -> list[str]:
    """The model can only tell what a word of fragments means by reading it. Each row reads others."""
    words = sorted(bag.fragmented_words, key=lambda word: sha256(f"{stream}/{word}".encode()).digest())
    del words[PRIMER_WORDS:]
    while sum(map(len, words)) > _PRIMER_CHARACTERS:
        words.pop()
    return words


def _once_each(tokens: Tensor, sizes: Tensor) -> tuple[Tensor, Tensor]:
    """Forms may share a token, which then gets the largest of their sizes and not the sum. -1 gets none."""
    sizes, by_size = (sizes * (tokens >= 0)).sort(descending=True, stable=True)
    tokens, by_token = tokens.gather(1, by_size).sort(stable=True)
    is_first = tokens.diff(prepend=torch.full_like(tokens[:, :1], -1)) != 0
    return tokens.clamp(min=0), sizes.gather(1, by_token) * is_first


def _resting(words: Tensor, stream: str) -> Tensor:
    """Each row rests other words of a large bag, or its commonest would be in most texts of a dataset. [forms]."""
    count = int(words.max()) + 1
    order = uniforms(f"{stream}/words", count).argsort(stable=True)
    return (order < min(RESTING_SHARE * count, count - NEVER_RESTING))[words]


class _BagGuide(Guide):
    def __init__(self, backbone: Backbone[Any], bags: Sequence[Bag], amount: Tensor, ramp: tuple[float, float]) -> None:
        super().__init__(amount)
        tables = [_related(backbone, bag, ramp) for bag in bags]
        self.progress, self.related = BagProgress(bags), RowWords(tables)
        self.raising = by_row(tables, lambda table: table.raising)


class TowardBag(_BagGuide):
    def __init__(self, backbone: Backbone[Any], bags: Sequence[Bag], amount: Tensor, streams: Sequence[str]) -> None:
        super().__init__(backbone, bags, amount, RELATED)
        words = {bag: bag.forms.words.cpu() for bag in set(bags)}
        resting = [_resting(words[bag], stream) for bag, stream in zip(bags, streams, strict=True)]
        self.resting = stacked(resting).to(amount.device)  # [rows, forms], like the next two
        self.opening_share = by_row(bags, lambda bag: torch.where(bag.forms.opens_with_fragment, FRAGMENT_SHARE, 1))
        self.runs_on = by_row(bags, lambda bag: bag.forms.may_run_on)
        rare = {bag: len(bag.fragmented_words) / len(set(bag.words)) for bag in words}
        self.budget = column((BUDGET + rare[bag] * (PRIMED_BUDGET - BUDGET) for bag in bags), amount.device)
        # A rare word says more, and has no related words to count with it.
        self.goal = column((GOAL_WORDS - rare[bag] for bag in bags), amount.device) * amount.clamp(min=TINY)
        self.related_used = torch.zeros_like(amount)
        self.may_run_on = torch.zeros_like(self.short)
        self.vocabulary = backbone.vocabulary if self.runs_on.any() else None

    def take(self, tokens: Tensor) -> Tensor:
        finished = self.progress.advance(tokens)
        self.may_run_on.copy_((finished & self.runs_on).any(1))
        value, fresh = self.related.use(tokens)
        self.related_used += fresh
        return value.masked_fill(finished.any(1), 1)

    def is_short(self, plain: PlainPass) -> Tensor:
        """One of the words must be the bag's own, since only those count in its score."""
        wanting = (self._done() < 1) | (self.progress.words_used() == 0)
        return wanting & (self.progress.wanted() >= 0).any(1)

    def bonuses(self, plain: PlainPass) -> Iterator[tuple[Tensor, Tensor]]:
        # The first word is the dear one. Each makes the next likelier by itself.
        fading = torch.where(self.short, FIRST_BONUS + (LAST_BONUS - FIRST_BONUS) * self._done(), LATE_BONUS)
        opening, begun = (fading * self.pressure)[:, None], self.progress.begun()
        # A fragment also starts other words, so its probability overstates how well the bag's word would fit.
        sizes = torch.where(begun, FINISHING_BONUS, opening * self.opening_share)
        overdue = ((plain.step - PATIENCE_TOKENS) * OVERDUE_BONUS).clamp(0, MOST_OVERDUE_BONUS)
        sizes += (overdue * (self.progress.words_used() == 0))[:, None]
        sizes = torch.where(self.resting & ~begun, -RESTING_PENALTY * ~self.runs_on, sizes)
        yield _once_each(self.progress.wanted(), sizes)
        yield self.related.tokens, opening * self.related.unused
        if self.vocabulary:
            yield self.vocabulary.suffixes.expand(len(sizes), -1), -RUN_ON_PENALTY * self.may_run_on[:, None]

    def ascent(self, plain: PlainPass) -> Tensor:
        return self.raising

    def _done(self) -> Tensor:
        return ((self.progress.words_used() + self.related_used) / self.goal).clamp(max=1)


class AwayFromBag(_BagGuide):
    """It has no goal, since the topic could come back at any token."""

    def __init__(self, backbone: Backbone[Any], bags: Sequence[Bag], amount: Tensor) -> None:
        super().__init__(backbone, bags, amount, AWAY_RELATED)
        self.budget = AWAY_BUDGET

    def take(self, tokens: Tensor) -> Tensor:
        self.progress.advance(tokens)
        return torch.zeros_like(self.amount)

    def is_short(self, plain: PlainPass) -> Tensor:
        return torch.ones_like(self.short)

    def bonuses(self, plain: PlainPass) -> Iterator[tuple[Tensor, Tensor]]:
        completing = self.progress.completing()
        yield _once_each(completing, torch.full_like(completing, -AWAY_PENALTY, dtype=torch.float32))
        yield self.related.tokens, -AWAY_PENALTY * self.related.values

    def ascent(self, plain: PlainPass) -> Tensor:
        return -self.raising
