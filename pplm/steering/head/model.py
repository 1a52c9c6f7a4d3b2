"""A head's margin, score and loss."""

import math
from collections.abc import Callable
from copy import copy
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from pplm.models.base import Backbone
from pplm.spec.attributes.head import HeadDefinition
from pplm.spec.generation.generate import GenerateSpec
from pplm.spec.generation.steering import Steering
from pplm.steering.attribute import AttributeModel, Texts
from pplm.steering.described.model import Described

_TOKENS_A_PASS = 2048


class Head(AttributeModel):
    """The paper's discriminator (section 4.3)."""

    looks_ahead = True
    described: Described | None = None  # its label in words, in a job with chats

    def __init__(
        self,
        backbone: Backbone[Any],
        definition: HeadDefinition,
        label: str,
        reader: Callable[[], Backbone[Any]] | None = None,
    ) -> None:
        """reader: gives the model that reads each finished text, if the decoder's own hidden states will not do."""
        super().__init__(backbone)
        self.weight, self.bias = self.tensor(definition.weight), self.tensor(definition.bias)
        self._label, self._reader = definition.labels.index(label), reader
        self.needs_mean_states = reader is None
        self.is_label = self.tensor([each == label for each in definition.labels])
        # What sets the label apart from the others in a hidden state. [hidden].
        self.direction = self.weight[self._label] - self.weight[~self.is_label].mean(0)
        self.cue = None if definition.cues is None else self.tensor(definition.cues[self._label])
        self.neutral_words, self._descriptions = definition.neutral_words, definition.descriptions

    def margin(self, mean_states: Tensor) -> Tensor:
        """The label's log-odds. Unlike cross-entropy, its gradient does not fade as the head grows sure."""
        logits = self._logits(mean_states)
        return logits[:, self._label] - logits.masked_fill(self.is_label, -math.inf).logsumexp(-1)

    def loss(self, mean_states: Tensor, pull: Tensor) -> Tensor:
        """|pull| × −log p(label) where pull is positive, and |pull| × −log(1 − p(label)) where it is negative."""
        toward = -self._logits(mean_states).log_softmax(-1)[:, self._label]
        away = self.margin(mean_states).logaddexp(pull.new_zeros(()))
        return pull.abs() * toward.where(pull > 0, away)

    def score(self, texts: Texts) -> list[float]:
        states = texts.mean_states
        if self._reader:
            if (key := (reader := self._reader()).provenance) not in texts.memo:
                texts.memo[key] = _mean_states(reader, texts)
            states = texts.memo[key]
        return self.margin(states).sigmoid().tolist()

    def for_steering(self, spec: GenerateSpec) -> "Head":
        """Itself, with its label's description if the job has chats. A reply follows its request, and little else."""
        return self._with_description if self._descriptions and spec.has_chats else self

    @cached_property
    def _with_description(self) -> "Head":
        head, rivals = copy(self), self._descriptions[: self._label] + self._descriptions[self._label + 1 :]
        head.described = Described(self.backbone, self._descriptions[self._label], rivals)
        return head

    def extra_positions(self, steering: Steering | None) -> int:
        if steering and steering.method == "adaptive" and self.described:
            return self.described.extra_positions(steering)
        return steering.horizon_length - 1 if steering else 0

    def _logits(self, mean_states: Tensor) -> Tensor:
        return self.bias.addmm(mean_states, self.weight.T)


def _mean_states(reader: Backbone[Any], texts: Texts) -> Tensor:
    """Each whole text's mean hidden state. Of one that is too long for the reader, the start is read."""
    wholes = (each.opening + completion for each, completion in zip(texts.prompts, texts.completions, strict=True))
    contexts = [reader.context(whole)[: reader.context_length] for whole in wholes]
    size = max(1, _TOKENS_A_PASS // max(map(len, contexts)))
    sums = torch.zeros(len(contexts), reader.hidden_size, device=reader.device)
    for first in range(0, len(contexts), size):
        texts.raise_if_cancelled()
        sums[first : first + size] = reader.read(contexts[first : first + size]).sum(1)
    return sums / sums.new_tensor(list(map(len, contexts)))[:, None]
