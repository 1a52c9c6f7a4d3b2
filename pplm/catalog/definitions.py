"""An attribute model's content, and the bytes that it is stored as."""

import json
from collections.abc import Collection
from dataclasses import dataclass
from typing import Self

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from pplm.catalog.models import KNOWN_MODELS, checked_model
from pplm.errors import invalid
from pplm.spec.attributes import NewAttribute


@dataclass(frozen=True)
class BagDefinition:
    words: tuple[str, ...]
    kind = "bag"

    def to_bytes(self) -> bytes:
        return json.dumps(self.words).encode()

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        return cls(tuple(json.loads(data)))


@dataclass(frozen=True, eq=False)
class HeadDefinition:
    model: str
    labels: tuple[str, ...]
    weight: NDArray[np.float32]  # [labels, hidden]
    bias: NDArray[np.float32]  # [labels]
    # For a head trained on few examples: the direction that raises each label's words. [labels, hidden].
    cues: NDArray[np.float32] | None = None
    kind = "head"

    def to_bytes(self) -> bytes:
        about = json.dumps({"model": self.model, "labels": self.labels}).encode()
        tensors = {"weight": self.weight, "bias": self.bias, "about": np.frombuffer(about, "u1")}
        return safetensors.numpy.save(tensors if self.cues is None else {**tensors, "cues": self.cues})

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        tensors = safetensors.numpy.load(data)
        about = json.loads(tensors["about"].tobytes())
        return cls(about["model"], tuple(about["labels"]), tensors["weight"], tensors["bias"], tensors.get("cues"))


Definition = BagDefinition | HeadDefinition
KINDS: dict[str, type[Definition]] = {"bag": BagDefinition, "head": HeadDefinition}


def define(new: NewAttribute, allowed_models: Collection[str] | None) -> Definition:
    if new.words is not None:
        return BagDefinition(tuple(new.words))
    model = checked_model(str(new.model), allowed_models, "model")
    weight = np.array(new.weight, np.float32)
    if model in KNOWN_MODELS and weight.shape[1] != (width := KNOWN_MODELS[model].hidden_size):
        raise invalid("weight", f"has rows of {weight.shape[1]} numbers. Give {width}, the hidden size of {model}.")
    return HeadDefinition(model, tuple(new.labels or ()), weight, np.array(new.bias, np.float32))
