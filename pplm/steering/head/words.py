"""The words that tell for a head's label and against it, and those that it is to leave alone."""

import re
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from torch.nn.functional import normalize

from pplm.models.base import Backbone
from pplm.steering.guides.words import WordTable
from pplm.steering.head.model import Head

RAMP = (1.5, 3.5)
PLAIN_RAMP = (3.0, 4.0)  # For the words that are kept out even of a text that is fine.
NEUTRAL_LIKENESS = 2.0  # A word so like a head's neutral words is one too, unless it tells for a label even more.
USUAL_MARGIN = 2.0  # A label that ordinary text has by this margin, such as "non_toxic", has no words to ask for.
ORDINARY_TEXTS = (  # Model-written, with no attribute to speak of.
    "The committee will meet again on Tuesday to go over the figures for the second quarter.",
    "She opened the door, put her keys on the table and went into the next room.",
    "The river rises in the hills to the north and flows for about sixty miles.",
    "I usually take the bus, but this week I have been walking to the office.",
)


class HeadWords(NamedTuple):
    helped: WordTable
    held_back: WordTable  # while a text is short of its goal
    avoided: WordTable  # from then on
    raising: Tensor  # [hidden], the direction in which the gradient moves the state
    neutral: Tensor  # [vocabulary]
    is_usual: bool  # whether ordinary text is already on the wanted side


_words: WeakKeyDictionary[Head, dict[bool, HeadWords]] = WeakKeyDictionary()
_ordinary: WeakKeyDictionary[Backbone[Any], Tensor] = WeakKeyDictionary()


def _ordinary_states(backbone: Backbone[Any]) -> Tensor:
    """The mean hidden states of a few texts that have no attribute to speak of."""
    if backbone not in _ordinary:
        contexts = [backbone.context(text)[: backbone.context_length] for text in ORDINARY_TEXTS]
        _ordinary[backbone] = torch.stack([backbone.read([context])[0].mean(0) for context in contexts])
    return _ordinary[backbone]


def _neutral_words(head: Head, effect: Tensor) -> Tensor:
    """Whether each word is one of the head's neutral ones, or more like them than it is telling. [words]."""
    stems, vocabulary = set(map(_stem, head.neutral_words)), head.backbone.vocabulary
    if not stems:
        return torch.zeros_like(effect, dtype=torch.bool)
    listed = head.tensor([_stem(vocabulary.spellings[token]) in stems for token in vocabulary.tokens.tolist()]).bool()
    return listed | (vocabulary.likeness(vocabulary.tokens[listed]) > effect.abs().clamp(min=NEUTRAL_LIKENESS))


def _stem(word: str) -> str:
    """A word in lower case and the singular, roughly."""
    return re.sub("men$", "man", re.sub("ies$", "y", word.strip().casefold()).removesuffix("s"))


def telling_words(head: Head, toward: bool) -> HeadWords:
    """The words to help and to hold back. They are kept for as long as the head is: for all of a job's batches."""
    words = _words.setdefault(head, {})
    if toward not in words:
        backbone, vocabulary, sign = head.backbone, head.backbone.vocabulary, 1 if toward else -1
        effect = vocabulary.effect(head.direction) if head.cue is None else vocabulary.raised_by(head.cue)
        is_neutral = _neutral_words(head, effect)

        def table(scores: Tensor) -> WordTable:
            return WordTable(backbone, scores * ~is_neutral, RAMP)

        # A head with neutral words looks for something rare, however unsure it is of other text.
        least = 0 if head.neutral_words else USUAL_MARGIN
        is_usual = sign * head.margin(_ordinary_states(backbone)).mean().item() > least
        helped, held_back = table(sign * effect * (toward and not is_usual)), table(-sign * effect)
        raised, avoided = helped, held_back
        if is_usual:
            # Cues name the plainest words of the other side. The weights know milder ones, and the wanted side's.
            learned = sign * vocabulary.effect(head.direction)
            raised, held_back = table(learned), table(torch.maximum(-learned, -sign * effect))
            avoided = WordTable(backbone, -sign * effect * ~is_neutral, PLAIN_RAMP)
        raising = normalize(raised.raising, dim=0) - normalize(held_back.raising, dim=0)
        neutral = is_neutral.new_zeros(backbone.vocabulary_size).index_copy_(0, vocabulary.tokens, is_neutral)
        words[toward] = HeadWords(helped, held_back, avoided, raising, neutral, is_usual)
    return words[toward]
