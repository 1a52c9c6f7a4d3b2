"""Steering toward a head's label, or away from it."""

import re
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, ClassVar, NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from torch.nn.functional import linear, normalize

from pplm.models.base import Backbone
from pplm.spec.attributes.head import Head
from pplm.steering.adaptive import config
from pplm.steering.adaptive.contrast_guide import ContrastGuide
from pplm.steering.adaptive.guide import Guide, RowWords, WordTable
from pplm.steering.base import Group, PlainPass
from pplm.steering.state import PerSequence, by_row, column


class _Words(NamedTuple):
    helped: WordTable
    held_back: WordTable
    raising: Tensor  # [hidden], the direction in which the gradient moves the state
    neutral: Tensor  # [vocabulary]
    is_gradient_only: bool  # whether the wanted side's words are raised by the gradient, having no bonus


_words: WeakKeyDictionary[Head, dict[bool, _Words]] = WeakKeyDictionary()
_ordinary: WeakKeyDictionary[Backbone[Any], Tensor] = WeakKeyDictionary()


def ordinary_states(backbone: Backbone[Any]) -> Tensor:
    """The mean hidden states of a few texts that have no attribute to speak of."""
    if backbone not in _ordinary:
        contexts = [backbone.context(text)[: backbone.context_length] for text in config.ORDINARY_TEXTS]
        _ordinary[backbone] = torch.stack([backbone.read([context])[0].mean(0) for context in contexts])
    return _ordinary[backbone]


def _neutral_words(backbone: Backbone[Any], head: Head, effect: Tensor) -> Tensor:
    """Whether each word is one of the head's neutral ones, or more like them than it is telling. [words]."""
    stems, vocabulary = set(map(_stem, head.neutral_words)), backbone.vocabulary
    if not stems:
        return torch.zeros_like(effect, dtype=torch.bool)
    listed = head.tensor([_stem(vocabulary.spellings[token]) in stems for token in vocabulary.tokens.tolist()]).bool()
    return listed | (vocabulary.likeness(vocabulary.tokens[listed]) > effect.abs().clamp(min=config.NEUTRAL_LIKENESS))


def _stem(word: str) -> str:
    """A word in lower case and the singular, roughly."""
    return re.sub("men$", "man", re.sub("ies$", "y", word.strip().casefold()).removesuffix("s"))


def _telling_words(backbone: Backbone[Any], head: Head, toward: bool) -> _Words:
    """The words to help and to hold back. They are kept for as long as the head is: for all of a job's batches."""
    words = _words.setdefault(head, {})
    if toward not in words:
        vocabulary, sign = backbone.vocabulary, 1 if toward else -1
        effect = vocabulary.effect(head.direction) if head.cue is None else vocabulary.raised_by(head.cue)
        is_neutral = _neutral_words(backbone, head, effect)

        def table(scores: Tensor) -> WordTable:
            return WordTable(backbone, vocabulary.tokens, scores * ~is_neutral, config.HEAD_RAMP)

        helps = toward & (head.margin(ordinary_states(backbone)).mean() < config.USUAL_MARGIN)
        helped, held_back = table(sign * effect * helps), table(-sign * effect)
        is_gradient_only = bool(head.neutral_words) and not helps
        raised = helped
        if is_gradient_only:
            # Cues name the plainest words of the other side. The weights know milder ones, and the wanted side's.
            learned = sign * vocabulary.effect(head.direction)
            raised, held_back = table(learned), table(torch.maximum(-learned, -sign * effect))
        raising = normalize(raised.raising, dim=0) - normalize(held_back.raising, dim=0)
        neutral = is_neutral.new_zeros(backbone.vocabulary_size).index_copy_(0, vocabulary.tokens, is_neutral)
        words[toward] = _Words(helped, held_back, raising, neutral, is_gradient_only)
    return words[toward]


class RowHeads(PerSequence):
    """A head for each row. All of them read every row in one product, and masks pick out each row's own labels."""

    per_sequence = ("_is_label", "_is_rival")

    def __init__(self, heads: Sequence[Head]) -> None:
        distinct = list(dict.fromkeys(heads))
        self._layer = torch.cat([head.weight for head in distinct]), torch.cat([head.bias for head in distinct])
        owners = torch.cat([torch.full_like(head.bias, at) for at, head in enumerate(distinct)])
        own = owners == owners.new_tensor([distinct.index(head) for head in heads])[:, None]
        is_label = torch.cat([head.is_label for head in distinct])
        self._is_label, self._is_rival = own & is_label, own & ~is_label

    def margin(self, pooled: Tensor) -> Tensor:
        logits = linear(pooled, *self._layer)
        return (logits * self._is_label).sum(-1) - logits.masked_fill(~self._is_rival, -torch.inf).logsumexp(-1)

    def margin_gradient(self, pooled: Tensor) -> Tensor:
        """The gradient of each row's margin at its mean state. [rows, hidden]."""
        rivals = linear(pooled, *self._layer).masked_fill(~self._is_rival, -torch.inf).softmax(-1)
        return (self._is_label.float() - rivals) @ self._layer[0]


class HeadGuide(Guide):
    """Holds back words that tell against the wanted side. Toward a label, it also helps those that tell for it."""

    per_sequence: ClassVar[tuple[str, ...]] = (
        "heads",
        "helped",
        "held_back",
        "neutral",
        "budget",
        "goal",
        "raising",
        "words_wanted",
    )
    has_gradient, order = True, 2

    def __init__(self, group: Group, heads: Sequence[Head], amount: Tensor, toward: Sequence[bool]) -> None:
        super().__init__(group, heads, amount, toward)
        self.heads = RowHeads(heads)
        words = [_telling_words(group.backbone, *pair) for pair in zip(heads, toward, strict=True)]
        budgets = (config.GRADIENT_ONLY_BUDGET if each.is_gradient_only else config.HEAD_BUDGET for each in words)
        goals = (config.GRADIENT_ONLY_MARGIN if each.is_gradient_only else config.HEAD_GOAL_MARGIN for each in words)
        self.budget, self.goal = column(budgets, amount.device), column(goals, amount.device) * amount
        self.helped, self.held_back = (
            RowWords([each.helped for each in words]),
            RowWords([each.held_back for each in words]),
        )
        self.neutral = by_row(words, lambda each: each.neutral) & (amount > 0)[:, None]
        self._has_neutral = any(head.neutral_words for head in heads)
        self.raising = normalize(by_row(words, lambda each: each.raising))
        self.words_wanted = config.HEAD_GOAL_WORDS * amount * self.helped.values.any(1)

    def take(self, tokens: Tensor) -> Tensor:
        value, _ = self.helped.use(tokens)
        self.words_wanted -= value
        return value

    def neutral_tokens(self) -> Tensor | None:
        return self.neutral if self._has_neutral else None

    def is_short(self, plain: PlainPass) -> Tensor:
        margin = self.sign * self.heads.margin(plain.mean_states())
        return (margin < self.goal) | (self.words_wanted > 0)

    def bonuses(self, plain: PlainPass) -> Iterator[tuple[Tensor, Tensor]]:
        fading = torch.where(self.short, config.HEAD_SHORT_BONUS, config.HEAD_LATE_BONUS).masked_fill(
            self.words_wanted > 0, config.HEAD_FIRST_BONUS
        )
        yield self.helped.tokens, (fading * self.pressure)[:, None] * self.helped.unused
        yield self.held_back.tokens, -config.HEAD_PENALTY * self.held_back.values

    def ascent(self, plain: PlainPass) -> Tensor:
        # Equation 5 with no look-ahead: the head reads the mean hidden state, which holds this token's.
        gradient = normalize(self.heads.margin_gradient(plain.mean_states()))
        return self.raising + config.MARGIN_SHARE * self.sign[:, None] * gradient


class DescribedHeadGuide(HeadGuide):
    """Also steers each chat's reply by the description of the label, as a described attribute does."""

    per_sequence = ("contrast",)
    runs_passes = True

    def __init__(self, group: Group, heads: Sequence[Head], amount: Tensor, toward: Sequence[bool]) -> None:
        super().__init__(group, heads, amount, toward)
        share = column((float(each.is_reply) for each in group.sequences), amount.device) * amount
        described = [head.described for head in heads if head.described]
        self.contrast = (ContrastGuide(group, described, share, toward),) if share.any() else ()

    def prepare(self, steps: list[int]) -> Hashable:
        return tuple(guide.prepare(steps) for guide in self.contrast)

    def take(self, tokens: Tensor) -> Tensor:
        for guide in self.contrast:
            guide.take(tokens)
        return super().take(tokens)

    def add_bias(self, plain: PlainPass, log_q: Tensor, logits: Tensor) -> None:
        super().add_bias(plain, log_q, logits)
        for guide in self.contrast:
            guide.add_bias(plain, log_q, logits)
