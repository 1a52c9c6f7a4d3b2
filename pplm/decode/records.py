"""What the decoder notes of a sequence at each token, and the scored text that comes of it."""

import math
from collections import abc
from typing import Any

import torch
from torch import Tensor

from pplm.decode.detokenizer import Detokenizer
from pplm.decode.outputs import SequenceOutput, output_of
from pplm.decode.scoring import score
from pplm.models.base import Backbone
from pplm.spec.attributes.base import AttributeModel, Texts
from pplm.steering.sequence import Sequence

Scored = abc.Mapping[str, AttributeModel]  # by the key of each one's score


class Record:
    """A sequence's tokens and what its scores need. It outlasts the sequence's place in a batch."""

    def __init__(self, backbone: Backbone[Any], sequence: Sequence, scored: Scored) -> None:
        self.sequence, self.scored, self.text = sequence, scored, Detokenizer(backbone, sequence)
        self.needs_states = any(model.needs_mean_states for model in scored.values())
        self.is_cancelled = False
        self.log_probs: list[float] = []  # the plain model's
        self.stepped: list[bool] = []  # whether each token took a gradient step
        # Entry i is the mean hidden state after i new tokens. A stop string can take tokens back, so all are kept.
        self.states: list[Tensor] = []

    @property
    def goes_on(self) -> bool:
        return not (self.text.finish_reason or self.is_cancelled)

    @property
    def has_overflowed(self) -> bool:
        return any(map(math.isnan, self.log_probs[: len(self.text.tokens) + 1]))

    def add(self, token: int, log_prob: float, stepped: bool) -> None:
        if math.isnan(log_prob):
            self.text.cut_short()
        else:
            self.text.add(token)
        self.log_probs.append(log_prob)
        self.stepped.append(stepped)


@torch.no_grad()
def scored_outputs(records: abc.Sequence[Record], raise_if_cancelled: abc.Callable[[], None]) -> list[SequenceOutput]:
    """The texts of finished sequences, which must be scored by the same attribute models."""
    texts, tokens = [each.text for each in records], [each.text.tokens for each in records]
    states = [each.states[len(each.text.tokens)] for each in records if each.needs_states]
    mean_states = torch.stack(states) if states else torch.empty(len(records), 0)
    scores = score(
        Texts(
            [each.sequence for each in records], [text.text for text in texts], tokens, mean_states, raise_if_cancelled
        ),
        [each.log_probs[: len(each.text.tokens)] for each in records],
        records[0].scored,
    )
    return [
        output_of(each.sequence, text, own, sum(each.stepped[: len(text.tokens)]), each.has_overflowed)
        for each, text, own in zip(records, texts, scores, strict=True)
    ]
