"""A style: a perturbation of one model's cache, fitted so that the model writes like some texts."""

import json
from base64 import b64decode, b64encode
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray
from pydantic import Field
from safetensors import SafetensorError

from pplm.errors import invalid
from pplm.spec.attributes.base import Definition
from pplm.spec.fields import Request
from pplm.spec.known_models import check_adapter, checked_model
from pplm.spec.model_options import AdapterOptions

_ABOUT = ("model", "adapter", "weights_digest")


class StyleFields(Request):
    style: str = Field(description="As an export has it. A job of kind `train_style` makes one.")


@dataclass(frozen=True, eq=False)
class StyleDefinition(Definition):
    kind, noun, Fields, trained_by = "style", "a style", StyleFields, ("train_style", "texts")
    is_inline = takes_trained_models = False

    model: str = field()
    adapter: str | None = field()
    weights_digest: str = field()
    delta: NDArray[np.float16] = field()  # [slots, features], as `Cache.perturbed` takes it

    @classmethod
    def from_fields(cls, fields: Mapping[str, Any], allowed_models: Collection[str] | None = None) -> Self:
        try:
            style = cls.from_bytes(b64decode(fields["style"], validate=True))
            adapter = AdapterOptions(adapter=style.adapter)
            is_whole = style.delta.ndim == 2 and np.isfinite(style.delta).all() and style.model.isprintable()
        except (SafetensorError, AttributeError, KeyError, TypeError, ValueError):
            is_whole = False
        if not is_whole:
            raise invalid("style", "is not as an export wrote it. Export the style again, and leave this field alone.")
        model = checked_model(style.model, allowed_models, "style")
        check_adapter(adapter, model, allowed_models, False, "style")
        return replace(style, model=model)

    def to_fields(self) -> dict[str, Any]:
        return {"style": b64encode(self.to_bytes()).decode()}

    def shown(self) -> dict[str, Any]:
        return {}

    def to_bytes(self) -> bytes:
        about = json.dumps({name: getattr(self, name) for name in _ABOUT}).encode()
        return safetensors.numpy.save({"delta": self.delta, "about": np.frombuffer(about, "u1")})

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        tensors = safetensors.numpy.load(data)
        return cls(**json.loads(tensors["about"].tobytes()), delta=tensors["delta"].astype(np.float16))

    def suits(self, model: str, adapter: str | None) -> bool:
        return (self.model, self.adapter) == (model, adapter)
