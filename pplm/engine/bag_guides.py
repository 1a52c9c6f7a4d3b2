"""Steering toward a bag of words, and away from one."""

from collections.abc import Sequence
from hashlib import sha256
from typing import Any

import torch
from torch import Tensor

from pplm.attributes.bag import Bag
from pplm.attributes.progress import BagProgress
from pplm.backbones.protocol import Backbone
from pplm.engine.guide import Guide, WordTable
from pplm.engine.perturbation import PlainPass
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


class _BagGuide(Guide):
    def __init__(
        self, backbone: Backbone[Any], bag: Bag, rows: Tensor, amount: Tensor, ramp: tuple[float, float]
    ) -> None:
        super().__init__(rows, amount)
        self.bag, self.progress = bag, BagProgress(bag, len(rows))
        likeness, words = backbone.vocabulary.likeness(bag.whole_tokens), backbone.vocabulary.tokens
        # The bag's own words are left to `progress`, which follows those of several tokens.
        others = ~torch.isin(words, bag.forms.tokens[bag.forms.tokens[:, 1] < 0, 0])
        self.related = WordTable(backbone, words[others], likeness[others], ramp)
        # The loss is how far the words' logits lie below the average word's. Unlike −log Σ p[word], it asks for the
        # whole topic and not its likeliest word, and its gradient at the hidden state is a constant.
        own = backbone.output_vectors(bag.whole_tokens) - backbone.vocabulary.centre
        self.raising = self.related.raising + own.sum(0)

    def _once_each(self, tokens: Tensor, sizes: Tensor) -> tuple[Tensor, Tensor]:
        """Forms may share a token, which then gets the largest of their sizes and not the sum. -1 gets none."""
        sizes, by_size = (sizes * (tokens >= 0)).sort(descending=True, stable=True)
        tokens, by_token = tokens.gather(1, by_size).sort(stable=True)
        is_first = tokens.diff(prepend=torch.full_like(tokens[:, :1], -1)) != 0
        return tokens.clamp(min=0), sizes.gather(1, by_token) * is_first


class TowardBag(_BagGuide):
    def __init__(self, backbone: Backbone[Any], bag: Bag, rows: Tensor, amount: Tensor, streams: Sequence[str]) -> None:
        super().__init__(backbone, bag, rows, amount, RELATED)
        # Each row rests other words of a large bag, or its commonest would be in most texts of a dataset.
        count = int(bag.forms.words.max()) + 1
        orders = torch.stack([uniforms(f"{stream}/words", count) for stream in streams]).argsort(stable=True)
        resting = orders < min(RESTING_SHARE * count, count - NEVER_RESTING)
        self.resting = resting.to(rows.device)[:, bag.forms.words]  # [rows, forms]
        rare = len(bag.fragmented_words) / len(set(bag.words))
        self.budget = BUDGET + rare * (PRIMED_BUDGET - BUDGET)
        # A rare word says more, and has no related words to count with it.
        self.goal = (GOAL_WORDS - rare) * amount
        self.unused = self.related.values.repeat(len(rows), 1)
        self.related_used = torch.zeros_like(amount)
        self.overdue = 0.0
        self.may_run_on = torch.zeros_like(amount, dtype=torch.bool)
        self.suffixes = backbone.vocabulary.suffixes

    def primer(self, stream: str) -> Sequence[str]:
        """The model can only tell what a word of fragments means by reading it. Each row reads others."""
        words = sorted(self.bag.fragmented_words, key=lambda word: sha256(f"{stream}/{word}".encode()).digest())
        del words[PRIMER_WORDS:]
        while sum(map(len, words)) > _PRIMER_CHARACTERS:
            words.pop()
        return words

    def observe(self, at: Tensor, plain: PlainPass) -> Tensor:
        if not plain.step:
            return torch.zeros_like(self.amount[at])
        self.overdue = min(max(plain.step - PATIENCE_TOKENS, 0) * OVERDUE_BONUS, MOST_OVERDUE_BONUS)
        finished = self.progress.advance(at, plain.tokens)
        self.may_run_on[at] = (finished & self.bag.forms.may_run_on).any(1)
        used = self.unused[at] * (self.related.tokens == plain.tokens[:, None])
        self.unused[at] -= used
        self.related_used[at] += used.sum(1)
        return torch.where(finished.any(1), 1, self.related.by_token[plain.tokens])

    def is_short(self, at: Tensor) -> Tensor:
        """One of the words must be the bag's own, since only those count in its score."""
        wanting = (self._done(at) < 1) | (self.progress.words_used(at) == 0)
        return wanting & (self.progress.wanted(at) >= 0).any(1)

    def bonuses(self, at: Tensor) -> tuple[Tensor, Tensor]:
        # The first word is the dear one. Each makes the next likelier by itself.
        fading = torch.where(self.is_short(at), FIRST_BONUS + (LAST_BONUS - FIRST_BONUS) * self._done(at), LATE_BONUS)
        opening = (fading * self.pressure[at])[:, None]
        # A fragment also starts other words, so its probability overstates how well the bag's word would fit.
        starts = opening * torch.where(self.bag.forms.opens_with_fragment, FRAGMENT_SHARE, 1)
        sizes = torch.where(self.progress.begun(at), FINISHING_BONUS, starts)
        sizes += self.overdue * (self.progress.words_used(at) == 0)[:, None]
        rests = self.resting[at] & ~self.progress.begun(at)
        sizes = torch.where(rests, -RESTING_PENALTY * ~self.bag.forms.may_run_on, sizes)
        tokens, sizes = self._once_each(self.progress.wanted(at), sizes)
        suffixes = self.suffixes if self.may_run_on[at].any() else self.suffixes[:0]
        ending = (-RUN_ON_PENALTY * self.may_run_on[at, None]).expand(-1, len(suffixes))
        others = torch.cat([self.related.tokens, suffixes]).expand(len(at), -1)
        return torch.cat([tokens, others], 1), torch.cat([sizes, opening * self.unused[at], ending], 1)

    def ascent(self, at: Tensor) -> Tensor:
        return self.raising.expand(len(at), -1)

    def _done(self, at: Tensor) -> Tensor:
        return ((self.progress.words_used(at) + self.related_used[at]) / self.goal[at]).clamp(max=1)


class AwayFromBag(_BagGuide):
    """It has no goal, since the topic could come back at any token."""

    def __init__(self, backbone: Backbone[Any], bag: Bag, rows: Tensor, amount: Tensor) -> None:
        super().__init__(backbone, bag, rows, amount, AWAY_RELATED)
        self.budget = AWAY_BUDGET

    def observe(self, at: Tensor, plain: PlainPass) -> Tensor:
        if plain.step:
            self.progress.advance(at, plain.tokens)
        return torch.zeros_like(self.amount[at])

    def is_short(self, at: Tensor) -> Tensor:
        return torch.ones_like(at, dtype=torch.bool)

    def bonuses(self, at: Tensor) -> tuple[Tensor, Tensor]:
        completing = self.progress.completing(at)
        tokens, sizes = self._once_each(completing, torch.ones_like(completing, dtype=torch.float32))
        tokens = torch.cat([tokens, self.related.tokens.expand(len(at), -1)], 1)
        return tokens, -AWAY_PENALTY * torch.cat([sizes, self.related.values.expand(len(at), -1)], 1)

    def ascent(self, at: Tensor) -> Tensor:
        return -self.raising.expand(len(at), -1)
