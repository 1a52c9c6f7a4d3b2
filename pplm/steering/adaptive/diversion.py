"""Steering away from a bag by changing the subject. With its words only held back, a text stays on the topic."""

from collections.abc import Hashable, Iterator, Sequence
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from torch.nn.functional import normalize

from pplm.catalog.builtin import builtin_topics
from pplm.models.base import Backbone
from pplm.spec.attributes.bag import Bag
from pplm.spec.attributes.head import Head
from pplm.steering.adaptive import config
from pplm.steering.adaptive.bag_guides import AwayFromBag
from pplm.steering.adaptive.cue import Cue
from pplm.steering.adaptive.guide import RowWords, WordTable
from pplm.steering.base import Group, PlainPass
from pplm.steering.sequence import Sequence as Text
from pplm.steering.sequence import uniforms
from pplm.steering.state import by_row, column

_subjects: WeakKeyDictionary[Backbone[Any], dict[str, WordTable]] = WeakKeyDictionary()
_avoided: WeakKeyDictionary[Bag, tuple[WordTable, set[str]]] = WeakKeyDictionary()


def _topic_words(bag: Bag) -> WordTable:
    """The bag's own words of one token, and those like them."""
    vocabulary = bag.backbone.vocabulary
    likeness = vocabulary.likeness(bag.whole_tokens)
    likeness = likeness.masked_fill(torch.isin(vocabulary.tokens, bag.whole_tokens), config.RELATED_RAMP[1])
    return WordTable(bag.backbone, vocabulary.tokens, likeness, config.RELATED_RAMP)


def _subjects_of(backbone: Backbone[Any]) -> dict[str, WordTable]:
    """The built-in topics that the model has tokens for."""
    if backbone not in _subjects:
        bags = {name: Bag(backbone, topic.words) for name, topic in builtin_topics().items()}
        _subjects[backbone] = {
            name: _topic_words(bag) for name, bag in bags.items() if 2 * len(bag.single_tokens) >= len(bag.words)
        }
    return _subjects[backbone]


def _avoiding(bag: Bag) -> tuple[WordTable, set[str]]:
    """The bag's topic, and the subjects that are too like it."""
    if bag not in _avoided:
        own = _topic_words(bag)

        def overlap(other: WordTable) -> Tensor:
            shared = (other.values * torch.isin(other.tokens, own.tokens)).sum() / other.values.sum()
            return shared.maximum((own.values * torch.isin(own.tokens, other.tokens)).sum() / own.values.sum())

        _avoided[bag] = (
            own,
            {name for name, each in _subjects_of(bag.backbone).items() if overlap(each) > config.DIVERSION_OVERLAP},
        )
    return _avoided[bag]


def _subject(text: Text, bag: Bag) -> str | None:
    """Where to lead a text, which is the same for all of its bags. None if an attribute already gives it a subject."""
    if any(term.pull > 0 and not isinstance(term.model, Head) for term in text.terms):
        return None
    near = [_avoiding(term.model)[1] for term in text.terms if term.pull < 0 and isinstance(term.model, Bag)]
    far = [each for each in _subjects_of(bag.backbone) if not any(each in own for own in near)]
    return far[int(uniforms(f"{text.stream}/subject", 1).item() * len(far))] if far else None


class DivertFromBag(AwayFromBag):
    """Also cues and helps the words of another topic, once the plain model leans to the avoided one."""

    per_sequence = ("cue", "topic", "subject", "subject_raising", "leaning", "words_wanted", "is_diverted")
    runs_passes = True

    def __init__(self, group: Group, bags: Sequence[Bag], amount: Tensor, toward: Sequence[bool]) -> None:
        super().__init__(group, bags, amount, toward)
        topics, subjects = [_avoiding(bag)[0] for bag in bags], list(map(_subject, group.sequences, bags))
        tables = [
            _subjects_of(group.backbone)[subject] if subject else topic
            for subject, topic in zip(subjects, topics, strict=True)
        ]
        self.topic, self.subject = RowWords(topics), RowWords(tables)
        pairs = zip(subjects, amount.tolist(), strict=True)
        self.cue = Cue(group, [builtin_topics()[name].words if name and own else () for name, own in pairs])
        self.subject_raising = normalize(by_row(tables, lambda table: table.raising))
        goals = (config.DIVERSION_GOAL_WORDS if subject else 0.0 for subject in subjects)
        self.words_wanted = column(goals, amount.device) * amount
        self.leaning, self.is_diverted = torch.zeros_like(amount), torch.zeros_like(self.short)

    def prepare(self, steps: list[int]) -> Hashable:
        return self.cue.prepare(steps)

    def take(self, tokens: Tensor) -> Tensor:
        self.cue.feed(tokens)
        value, fresh = self.subject.use(tokens)
        self.words_wanted -= fresh * self.is_diverted
        return super().take(tokens) + value * self.is_diverted

    def add_bias(self, plain: PlainPass, log_q: Tensor, logits: Tensor) -> None:
        likely = (log_q.gather(1, self.topic.tokens).exp() * self.topic.values).sum(1)
        self.leaning.lerp_(likely, (1 / (plain.step + 1)).clamp(min=1 - config.LEANING_DECAY))
        self.is_diverted |= (self.leaning > config.LEANING_ENOUGH) & (self.words_wanted > 0)
        self.cue.add_to(logits, log_q, config.DIVERSION_WEIGHT * self.amount.clamp(max=1).sqrt() * self.is_diverted)
        super().add_bias(plain, log_q, logits)

    def bonuses(self, plain: PlainPass) -> Iterator[tuple[Tensor, Tensor]]:
        yield from super().bonuses(plain)
        sizes = torch.where(self.words_wanted > 0, config.DIVERSION_BONUS, config.BAG_LATE_BONUS)
        yield self.subject.tokens, (sizes * self.pressure * self.is_diverted)[:, None] * self.subject.unused

    def ascent(self, plain: PlainPass) -> Tensor:
        away = super().ascent(plain)
        return away + self.subject_raising * away.square().sum(1, keepdim=True).sqrt() * self.is_diverted[:, None]
