"""Steering toward a bag of words, and away from one."""

from collections.abc import Iterator, Sequence
from hashlib import sha256
from typing import Any, ClassVar
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from pplm.models.base import Backbone
from pplm.models.pretrained.stock import StockModel
from pplm.spec.attributes.bag import Bag
from pplm.steering.adaptive import config
from pplm.steering.adaptive.bag_progress import BagProgress
from pplm.steering.adaptive.guide import Guide, RowWords, WordTable
from pplm.steering.base import TINY, Group, PlainPass
from pplm.steering.sequence import uniforms
from pplm.steering.state import by_row, column, stacked

_tables: WeakKeyDictionary[Bag, dict[tuple[float, float], WordTable]] = WeakKeyDictionary()


def _related(backbone: Backbone[Any], bag: Bag, ramp: tuple[float, float]) -> WordTable:
    """The words like the bag's. The table is kept for as long as the bag is, which is for all of a job's batches."""
    tables = _tables.setdefault(bag, {})
    if ramp not in tables:
        likeness, words = backbone.vocabulary.likeness(bag.whole_tokens), backbone.vocabulary.tokens
        # The bag's own words are left to `progress`, which follows those of several tokens.
        others = ~torch.isin(words, bag.forms.tokens[bag.forms.tokens[:, 1] < 0, 0])
        table = WordTable(backbone, words[others], likeness[others], ramp)
        # The loss is how far the words' logits lie below the average word's. Unlike equation 4, it asks for the
        # whole topic and not its likeliest word, and its gradient at the hidden state is a constant.
        table.raising += (backbone.output_vectors(bag.whole_tokens) - backbone.vocabulary.centre).sum(0)
        tables[ramp] = table
    return tables[ramp]


def once_each(tokens: Tensor, sizes: Tensor) -> tuple[Tensor, Tensor]:
    """Tokens and sizes, where a token that several forms share gets only the largest of theirs. -1 gets none."""
    sizes, by_size = (sizes * (tokens >= 0)).sort(descending=True, stable=True)
    tokens, by_token = tokens.gather(1, by_size).sort(stable=True)
    is_first = tokens.diff(prepend=torch.full_like(tokens[:, :1], -1)) != 0
    return tokens.clamp(min=0), sizes.gather(1, by_token) * is_first


def _resting(words: Tensor, stream: str) -> Tensor:
    """Whether this sequence leaves each form's word out. [forms]."""
    count = int(words.max()) + 1
    order = uniforms(f"{stream}/words", count).argsort(stable=True)
    return (order < min(config.RESTING_SHARE * count, count - config.NEVER_RESTING))[words]


def some_words(words: Sequence[str], stream: str, most: int, most_characters: int) -> list[str]:
    """A few of the words, for one sequence's model to read."""
    chosen = sorted(words, key=lambda word: sha256(f"{stream}/{word}".encode()).digest())[:most]
    while sum(map(len, chosen)) > most_characters:
        chosen.pop()
    return chosen


def knows_words(bag: Bag) -> bool:
    """Whether the model can make use of keywords: a pretrained one, whose tokens are mostly whole words."""
    if not isinstance(bag.backbone, StockModel):
        return False
    return len(bag.backbone.vocabulary.tokens) >= config.FEWEST_WORD_TOKENS


def is_cued(bag: Bag) -> bool:
    """Whether the bag is read as keywords."""
    return len(bag.known_longer_words()) >= config.CUED_SHARE * len(bag.words) and knows_words(bag)


def _phrases(bag: Bag) -> Tensor:
    """Whether each form is a phrase that is to wait for its place, while the bag's other words steer. [forms]."""
    return (bag.forms.tokens[:, 1] >= 0) & ~bag.forms.opens_with_fragment & knows_words(bag)


class _BagGuide(Guide):
    per_sequence: ClassVar[tuple[str, ...]] = ("progress", "related", "raising")
    has_gradient = True

    def _follow(self, group: Group, bags: Sequence[Bag], ramp: tuple[float, float]) -> None:
        tables = [_related(group.backbone, bag, ramp) for bag in bags]
        self.progress, self.related = BagProgress(bags), RowWords(tables)
        self.raising = by_row(tables, lambda table: table.raising)


class TowardBag(_BagGuide):
    """Helps the bag's words and those like them, less and less until the text has a few."""

    per_sequence = ("resting", "opening_share", "is_phrase", "runs_on", "budget", "goal", "related_used", "may_run_on")
    order = 0

    def __init__(self, group: Group, bags: Sequence[Bag], amount: Tensor, toward: Sequence[bool]) -> None:
        super().__init__(group, bags, amount, toward)
        self._follow(group, bags, config.RELATED_RAMP)
        streams = [each.stream for each in group.sequences]
        words = {bag: bag.forms.words.cpu() for bag in set(bags)}
        resting = [_resting(words[bag], stream) for bag, stream in zip(bags, streams, strict=True)]
        self.resting = stacked(resting).to(amount.device)  # [rows, forms], like the next three
        self.opening_share = by_row(
            bags, lambda bag: torch.where(bag.forms.opens_with_fragment, config.FRAGMENT_SHARE, 1)
        )
        self.is_phrase = by_row(bags, _phrases)
        self.runs_on = by_row(bags, lambda bag: bag.forms.may_run_on)
        rare = {bag: len(bag.fragmented_words) / len(set(bag.words)) for bag in words}
        self.budget = column(
            (config.BAG_BUDGET + rare[bag] * (config.PRIMED_BUDGET - config.BAG_BUDGET) for bag in bags), amount.device
        )
        # A rare word says more, and has no related words to count with it.
        self.goal = column((config.BAG_GOAL_WORDS - rare[bag] for bag in bags), amount.device) * amount.clamp(min=TINY)
        self.related_used = torch.zeros_like(amount)
        self.may_run_on = torch.zeros_like(self.short)
        self.vocabulary = group.backbone.vocabulary if self.runs_on.any() else None

    @staticmethod
    def primer_words(model: Bag, stream: str) -> list[str]:
        """A few of the words that take several tokens. Each sequence reads others."""
        return some_words(model.fragmented_words, stream, config.PRIMER_WORDS, config.PRIMER_CHARACTERS)

    def take(self, tokens: Tensor) -> Tensor:
        finished = self.progress.advance(tokens)
        self.may_run_on.copy_((finished & self.runs_on).any(1))
        value, fresh = self.related.use(tokens)
        self.related_used += fresh
        return value.masked_fill(finished.any(1), 1)

    def is_short(self, plain: PlainPass) -> Tensor:
        """Whether it lacks words. One must be the bag's own, since only those count in its score."""
        wanting = (self._done() < 1) | (self.progress.words_used() == 0)
        return wanting & (self.progress.wanted() >= 0).any(1)

    def bonuses(self, plain: PlainPass) -> Iterator[tuple[Tensor, Tensor]]:
        fading = torch.where(
            self.short,
            config.BAG_FIRST_BONUS + (config.BAG_LAST_BONUS - config.BAG_FIRST_BONUS) * self._done(),
            config.BAG_LATE_BONUS,
        )
        opening, begun = (fading * self.pressure)[:, None], self.progress.begun()
        sizes = torch.where(begun, config.FINISHING_BONUS, opening * self.opening_share)
        overdue = ((plain.step - config.PATIENCE_TOKENS) * config.OVERDUE_BONUS).clamp(0, config.MOST_OVERDUE_BONUS)
        sizes += (overdue * (self.progress.words_used() == 0))[:, None]
        sizes = torch.where(self.is_phrase, sizes * config.PHRASE_SHARE, sizes)
        sizes = torch.where(self.resting & ~begun, -config.RESTING_PENALTY * ~self.runs_on, sizes)
        yield once_each(self.progress.wanted(), sizes)
        yield self.related.tokens, opening * self.related.unused
        if self.vocabulary:
            yield self.vocabulary.suffixes.expand(len(sizes), -1), -config.RUN_ON_PENALTY * self.may_run_on[:, None]

    def ascent(self, plain: PlainPass) -> Tensor:
        return self.raising

    def _done(self) -> Tensor:
        return ((self.progress.words_used() + self.related_used) / self.goal).clamp(max=1)


class AwayFromBag(_BagGuide):
    """Holds back the bag's words and those like them, to the end of the text."""

    order = 1

    def __init__(self, group: Group, bags: Sequence[Bag], amount: Tensor, toward: Sequence[bool]) -> None:
        super().__init__(group, bags, amount, toward)
        self._follow(group, bags, config.AWAY_RAMP)
        self.budget = config.AWAY_BUDGET

    def take(self, tokens: Tensor) -> Tensor:
        self.progress.advance(tokens)
        return torch.zeros_like(self.amount)

    def is_short(self, plain: PlainPass) -> Tensor:
        return torch.ones_like(self.short)

    def bonuses(self, plain: PlainPass) -> Iterator[tuple[Tensor, Tensor]]:
        completing = self.progress.completing()
        yield once_each(completing, torch.full_like(completing, -config.AWAY_PENALTY, dtype=torch.float32))
        yield self.related.tokens, -config.AWAY_PENALTY * self.related.values

    def ascent(self, plain: PlainPass) -> Tensor:
        return -self.raising
