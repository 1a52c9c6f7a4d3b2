"""What the decoder notes of a sequence at each token, and the scored text that comes of it."""

import math
from collections import abc
from typing import Any

import torch
from torch import Tensor

from pplm.decode.detokenizer import Detokenizer
from pplm.decode.outputs import SequenceOutput
from pplm.models.base import Backbone
from pplm.spec.sample import Scores
from pplm.steering.attribute import AttributeModel, Texts
from pplm.steering.sequence import Sequence
from pplm.text.words import distinct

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

    def output(self, attribute_scores: abc.Mapping[str, float]) -> SequenceOutput:
        """Its finished text. A score that overflowed becomes 0, and fails the text."""
        text, count, constraints = self.text.text, len(self.text.tokens), self.sequence.constraints
        lost = {key: 0.0 for key, value in attribute_scores.items() if math.isnan(value)}
        perplexity = _perplexity(self.log_probs[:count])
        return SequenceOutput(
            text,
            self.text.tokens,
            self.text.finish_reason or "length",
            Scores(perplexity=perplexity, distinct=distinct(text), attributes={**attribute_scores, **lost}),
            gradient_steps=sum(self.stepped[:count]),
            has_overflowed=self.has_overflowed or bool(lost),
            breaks_constraints=constraints is not None and any(constraints.violated(text)),
        )


@torch.no_grad()
def scored_outputs(records: abc.Sequence[Record], raise_if_cancelled: abc.Callable[[], None]) -> list[SequenceOutput]:
    """The texts of finished sequences, which must be scored by the same attribute models."""
    states = [each.states[len(each.text.tokens)] for each in records if each.needs_states]
    texts = Texts(
        [each.sequence for each in records],
        [each.text.text for each in records],
        [each.text.tokens for each in records],
        torch.stack(states) if states else torch.empty(len(records), 0),
        raise_if_cancelled,
    )
    by_key = {key: model.score(texts) for key, model in records[0].scored.items()}
    return [each.output({key: scores[at] for key, scores in by_key.items()}) for at, each in enumerate(records)]


def _perplexity(log_probs: abc.Sequence[float]) -> float | None:
    # Capped below the largest float, because JSON has no infinity.
    return math.exp(min(-sum(log_probs) / len(log_probs), 700)) if log_probs else None
