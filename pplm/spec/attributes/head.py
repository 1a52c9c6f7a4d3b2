"""A head: a linear classifier on the mean hidden state, with one of its labels as the target."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Collection, Mapping
from copy import copy
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import TYPE_CHECKING, Annotated, Any, Self

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray
from pydantic import Field, model_validator

from pplm.errors import invalid, quoted
from pplm.spec import limits
from pplm.spec.attributes.base import AttributeModel, Definition, JobContext, Texts
from pplm.spec.attributes.described import Described, Description
from pplm.spec.fields import Name, Request, refuse, refuse_repeats
from pplm.spec.known_models import KNOWN_MODELS, check_adapter, checked_model
from pplm.spec.model_options import AdapterOptions

if TYPE_CHECKING:
    from torch import Tensor

    from pplm.models.base import Backbone
    from pplm.spec.generation.generate import GenerateSpec
    from pplm.spec.generation.steering import Steering
    from pplm.spec.generation.uses import Use
    from pplm.steering.adaptive.guide import Guide

_TOKENS_A_PASS = 2048
_Numbers = Annotated[list[Annotated[float, Field(ge=-1e9, le=1e9)]], Field(fail_fast=True)]
_WeightRow = Annotated[_Numbers, Field(min_length=1, max_length=limits.HEAD_WIDTH)]


class HeadFields(Request):
    model: Name = Field(description="The model whose mean hidden state the head reads.")
    labels: list[Name] = Field(min_length=2, max_length=limits.LABELS)
    weight: list[_WeightRow] = Field(max_length=limits.LABELS, description="A row per label.")
    bias: _Numbers = Field(description="A number per label.")
    cues: list[_WeightRow] | None = Field(
        default=None, max_length=limits.LABELS, description="Of a head that was exported with them. Like `weight`."
    )
    descriptions: list[Description] = Field(
        default=[], max_length=limits.LABELS, description="Of each label, to steer a chat's reply by as well."
    )
    neutral_words: list[Name] = Field(
        default=[], max_length=limits.WORDS, description="Words that steering must neither help nor hold back."
    )
    weights_digest: str | None = Field(
        default=None, pattern="^[0-9a-f]{40}$", description="Of the weights that it was trained on. It refuses others."
    )
    adapter: Name | None = Field(default=None, description="That the model had while the head was trained.")

    @model_validator(mode="after")
    def _check_shape(self) -> Self:
        refuse_repeats(self.labels, "labels[{}]")
        for name in ("weight", "bias", "descriptions"):
            if (count := len(getattr(self, name))) != len(self.labels) and (count or name != "descriptions"):
                raise refuse(name, f"has {count} entries for {len(self.labels)} labels. Give one for each label.")
        for position, row in enumerate(self.weight):
            if len(row) != len(self.weight[0]):
                raise refuse(f"weight[{position}]", f"has {len(row)} numbers. Give {len(self.weight[0])}, as in row 0.")
        if self.cues is not None and list(map(len, self.cues)) != list(map(len, self.weight)):
            raise refuse("cues", "has another shape than weight. Give the same, or remove it.")
        return self


@dataclass(frozen=True, eq=False)
class HeadDefinition(Definition):
    kind, noun, Fields = "head", "a head", HeadFields
    is_inline, methods = False, ("adaptive", "original")

    model: str = field()
    labels: tuple[str, ...] = field()
    weight: NDArray[np.float32]  # [labels, hidden]
    bias: NDArray[np.float32]  # [labels]
    # For a head trained on few examples: the direction that raises each label's words. [labels, hidden].
    cues: NDArray[np.float32] | None = None
    descriptions: tuple[str, ...] = ()  # of each label, if any
    neutral_words: tuple[str, ...] = ()
    weights_digest: str | None = None
    adapter: str | None = None

    @classmethod
    def from_fields(cls, fields: Mapping[str, Any], allowed_models: Collection[str] | None = None) -> Self:
        model, weight = checked_model(fields["model"], allowed_models, "model"), np.array(fields["weight"], np.float32)
        if model in KNOWN_MODELS and weight.shape[1] != (width := KNOWN_MODELS[model].hidden_size):
            raise invalid("weight", f"has rows of {weight.shape[1]} numbers. Give {width}, the hidden size of {model}.")
        check_adapter(AdapterOptions(adapter=fields.get("adapter")), model, allowed_models, False, "adapter")
        cues = np.array(fields["cues"], np.float32) if fields.get("cues") else None
        bias = np.array(fields["bias"], np.float32)
        return cls(model, tuple(fields["labels"]), weight, bias, cues, **_optional(fields))

    def to_fields(self) -> dict[str, Any]:
        given = {name: value for name, value in vars(self).items() if value is not None}
        return {name: value.tolist() if isinstance(value, np.ndarray) else value for name, value in given.items()}

    def shown(self) -> dict[str, Any]:
        return {}

    def to_bytes(self) -> bytes:
        about = json.dumps({"model": self.model, "labels": self.labels, **_optional(vars(self))}).encode()
        tensors = {"weight": self.weight, "bias": self.bias, "about": np.frombuffer(about, "u1")}
        return safetensors.numpy.save(tensors if self.cues is None else {**tensors, "cues": self.cues})

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        tensors = safetensors.numpy.load(data)
        about = json.loads(tensors["about"].tobytes())
        layer = tensors["weight"], tensors["bias"], tensors.get("cues")
        return cls(about["model"], tuple(about["labels"]), *layer, **_optional(about))

    def suits(self, model: str, adapter: str | None) -> bool:
        """One with no record of its weights is taken on trust under any adapter."""
        return self.model == model and (self.adapter == adapter or not (self.weights_digest or self.adapter))

    def check(self, use: Use, spec: GenerateSpec) -> None:
        check_horizon(use, spec)

    def load(self, job: JobContext) -> Head:
        reader = partial(job.reader_of, self)
        if self.weight.shape[1] != (width := reader().hidden_size):
            raise invalid(
                "spec.conditions",
                f"the head {quoted(job.key)} has rows of {self.weight.shape[1]} numbers, but the hidden size of "
                f"{self.model} is {width}. Store a head made for that model.",
            )
        # Only a stock model's states while it samples are those of the text alone, with no latent, source or order.
        reads_again = not self.suits(job.spec.model, job.spec.adapter) or job.spec.decoding.num_beams > 1
        return Head(job.backbone, self, str(job.label), reader if reads_again else None)


def _optional(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Those of a head's optional fields that it has."""
    lists = {name: tuple(fields[name]) for name in ("descriptions", "neutral_words") if fields.get(name)}
    return lists | {name: fields[name] for name in ("weights_digest", "adapter") if fields.get(name)}


def check_horizon(use: Use, spec: GenerateSpec) -> None:
    if use.steers and spec.conditions[use.condition].steering.horizon_length == 0:
        name = quoted(str(use.attribute.name))
        raise invalid(use.field, f"the head {name} steers by looking ahead. Set steering.horizon_length to 1 or more.")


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

    def guide(self, toward: bool) -> type[Guide]:
        from pplm.steering.adaptive.head_guide import DescribedHeadGuide, HeadGuide

        return DescribedHeadGuide if self.described else HeadGuide

    def for_steering(self, spec: GenerateSpec) -> Head:
        """Itself, with its label's description if the job has chats. A reply follows its request, and little else."""
        has_chats = any(each.system is not None for each in spec.conditions) or any(p.messages for p in spec.prompts)
        return self._with_description if self._descriptions and has_chats else self

    @cached_property
    def _with_description(self) -> Head:
        head, rivals = copy(self), self._descriptions[: self._label] + self._descriptions[self._label + 1 :]
        head.described = Described(self.backbone, self._descriptions[self._label], rivals)
        head.extra_caches = head.described.extra_caches
        return head

    def extra_positions(self, steering: Steering | None) -> int:
        if steering and steering.method == "adaptive" and self.described:
            return self.described.extra_positions(steering)
        return steering.horizon_length - 1 if steering else 0

    def _logits(self, mean_states: Tensor) -> Tensor:
        return self.bias.addmm(mean_states, self.weight.T)


def _mean_states(reader: Backbone[Any], texts: Texts) -> Tensor:
    """Each whole text's mean hidden state. Of one that is too long for the reader, the start is read."""
    wholes = (each.opening + completion for each, completion in zip(texts.sequences, texts.completions, strict=True))
    contexts = [reader.context(whole)[: reader.context_length] for whole in wholes]
    size = max(1, _TOKENS_A_PASS // max(map(len, contexts)))
    sums = texts.mean_states.new_zeros(len(contexts), reader.hidden_size)
    for first in range(0, len(contexts), size):
        texts.raise_if_cancelled()
        sums[first : first + size] = reader.read(contexts[first : first + size]).sum(1)
    return sums / sums.new_tensor(list(map(len, contexts)))[:, None]
