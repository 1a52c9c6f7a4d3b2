"""A head: a linear classifier on the mean hidden state, with one of its labels as the target."""

import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, Self

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray
from pydantic import Field, model_validator

from pplm.errors import invalid
from pplm.spec import limits
from pplm.spec.attributes.base import Definition
from pplm.spec.attributes.described import Description
from pplm.spec.fields import Name, Request, refuse, refuse_repeats
from pplm.spec.known_models import KNOWN_MODELS, check_adapter, checked_model
from pplm.spec.model_options import AdapterOptions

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
    is_inline, methods, looks_ahead = False, ("adaptive", "original"), True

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
        given = {name: value for name, value in super().to_fields().items() if value is not None}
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


def _optional(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Those of a head's optional fields that it has."""
    lists = {name: tuple(fields[name]) for name in ("descriptions", "neutral_words") if fields.get(name)}
    return lists | {name: fields[name] for name in ("weights_digest", "adapter") if fields.get(name)}
