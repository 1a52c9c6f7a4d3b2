"""Steering away from a bag. The topic could come back at any token, so there is no goal and nothing fades."""

from collections.abc import Iterator, Sequence
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from pplm.catalog.builtin import builtin_topics
from pplm.models.base import Backbone
from pplm.steering import sequence
from pplm.steering.bag.cue import Cue
from pplm.steering.bag.model import Bag
from pplm.steering.bag.progress import BagProgress, once_each
from pplm.steering.base import TINY, Group, PlainPass
from pplm.steering.guides.base import Guide
from pplm.steering.guides.words import RowWords, WordTable
from pplm.steering.head.model import Head
from pplm.steering.state import by_row

BUDGET = 0.5
PENALTY = 8.0
RAMP = (1.0, 4.0)  # Wider than toward a bag, as holding a word back costs less fluency than forcing one in.
LEANING_DECAY = 0.8  # Of the running mean of the plain model's probability for the topic's words.
LEANING_ENOUGH = 0.004  # That mean, at which the text is taken to be on the topic.
DIVERSION_WEIGHT = 1.2  # Of the other subject's cue.
MOST_OVERLAP = 0.15  # The most that the other subject's words may count for the avoided ones, on average.

_subjects: WeakKeyDictionary[Backbone[Any], dict[str, WordTable]] = WeakKeyDictionary()
_unlike: WeakKeyDictionary[Bag, set[str]] = WeakKeyDictionary()


class AwayFromBag(Guide):
    """Holds back the bag's words and those like them.

    With that alone, a text stays on the topic in other words. So once the plain model leans to the topic, it is also
    cued with the words of a built-in one.
    """

    per_sequence = ("progress", "related", "raising", "topic", "leaning", "is_diverted")
    has_gradient, budget, extra_caches = True, BUDGET, 1

    def __init__(self, group: Group, bags: Sequence[Bag], amount: Tensor, toward: Sequence[bool]) -> None:
        super().__init__(group, bags, amount, toward)
        tables = [bag.related(RAMP) for bag in bags]
        self.progress, self.related = BagProgress(bags), RowWords(tables)
        self.raising = by_row(tables, lambda table: table.raising)
        self.topic = RowWords([bag.topic for bag in bags])
        rows = zip(group.sequences, bags, amount.tolist(), strict=True)
        self.cue = Cue(group, [_other_subject(text) if own and bag.reads_keywords else () for text, bag, own in rows])
        self.contexts = (self.cue,) if self.cue.members else ()
        self.leaning, self.is_diverted = torch.zeros_like(amount), torch.zeros_like(self.short)

    def take(self, tokens: Tensor) -> Tensor:
        self.progress.advance(tokens)
        return super().take(tokens)

    def is_short(self, plain: PlainPass) -> Tensor:
        return torch.ones_like(self.short)

    def add_bias(self, plain: PlainPass, log_q: Tensor, logits: Tensor) -> None:
        likely = (log_q.gather(1, self.topic.tokens).exp() * self.topic.values).sum(1)
        self.leaning.lerp_(likely, (1 / (plain.step + 1)).clamp(min=1 - LEANING_DECAY))
        self.is_diverted |= self.leaning > LEANING_ENOUGH
        self.cue.add_to(logits, log_q, DIVERSION_WEIGHT * self.amount.clamp(max=1).sqrt() * self.is_diverted)
        super().add_bias(plain, log_q, logits)

    def bonuses(self, plain: PlainPass) -> Iterator[tuple[Tensor, Tensor]]:
        completing = self.progress.completing()
        yield once_each(completing, torch.full_like(completing, -PENALTY, dtype=torch.float32))
        yield self.related.tokens, -PENALTY * self.related.values

    def ascent(self, plain: PlainPass) -> Tensor:
        return -self.raising


def _other_subject(text: sequence.Sequence) -> Sequence[str]:
    """The words of a topic unlike all that a text avoids. There are none if an attribute already gives it a subject."""
    if any(term.pull > 0 and not isinstance(term.model, Head) for term in text.terms):
        return ()
    avoided = [term.model for term in text.terms if term.pull < 0 and isinstance(term.model, Bag)]
    if not (far := sorted(set.intersection(*map(_subjects_unlike, avoided)))):
        return ()
    return builtin_topics()[far[int(sequence.uniforms(f"{text.stream}/subject", 1).item() * len(far))]].words


def _subjects_unlike(bag: Bag) -> set[str]:
    if bag not in _unlike:
        _unlike[bag] = {
            name
            for name, other in _subjects_of(bag.backbone).items()
            if max(_shared(bag.topic, other), _shared(other, bag.topic)) <= MOST_OVERLAP
        }
    return _unlike[bag]


def _shared(table: WordTable, other: WordTable) -> float:
    """The share of a table's value that lies in the other's words."""
    return float((table.values * torch.isin(table.tokens, other.tokens)).sum() / (table.values.sum() + TINY))


def _subjects_of(backbone: Backbone[Any]) -> dict[str, WordTable]:
    """The built-in topics that the model has tokens for."""
    if backbone not in _subjects:
        bags = {name: Bag(backbone, topic.words) for name, topic in builtin_topics().items()}
        _subjects[backbone] = {
            name: bag.topic for name, bag in bags.items() if 2 * len(bag.longer_words) <= len(bag.words)
        }
    return _subjects[backbone]
