"""A definition: an attribute as users give it and jobs store it. `pplm.steering.kinds` makes a model of it."""

import json
from base64 import b64decode, b64encode
from collections.abc import Collection, Mapping
from typing import Any, ClassVar, Self

from pplm.spec.fields import Request


class Definition:
    """An attribute's content, apart from any language model. A subclass is a frozen dataclass of its `Fields`."""

    kind: ClassVar[str]  # its key in the registry and the database
    noun: ClassVar[str]  # for messages, such as "a bag of words"
    Fields: ClassVar[type[Request]]  # what users write to define one
    is_inline: ClassVar[bool] = True  # whether a condition may hold those fields itself, with nothing stored
    methods: ClassVar[Collection[str]] = ("adaptive",)  # those that can steer by it
    takes_trained_models: ClassVar[bool] = True
    looks_ahead: ClassVar[bool] = False  # under `original`
    # Of one that is for a single model: the kind of job that makes it, and the field that it learns from.
    trained_by: ClassVar[tuple[str, str]] = "train_classifier", "examples"

    model: str | None = None  # the only language model that it suits, if any
    labels: tuple[str, ...] = ()  # of which each use must name one

    def suits(self, model: str, adapter: str | None) -> bool:
        return self.model in (None, model)

    @classmethod
    def from_fields(cls, fields: Mapping[str, Any], allowed_models: Collection[str] | None = None) -> Self:
        """The definition, from values that `Fields` has checked."""
        return cls(**{name: tuple(value) if isinstance(value, list) else value for name, value in fields.items()})

    def to_fields(self) -> dict[str, Any]:
        """The values of its `Fields`, as JSON has them."""
        return {name: list(value) if isinstance(value, tuple) else value for name, value in vars(self).items()}

    def shown(self) -> dict[str, Any]:
        """The fields that the API shows of a stored one."""
        return self.to_fields()

    def to_bytes(self) -> bytes:
        return json.dumps(vars(self)).encode()

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        return cls.from_fields(json.loads(data))

    def to_pin(self, is_stored: bool) -> dict[str, Any]:
        """A job's own copy. A built-in is copied too, since a later release may ship another by its name."""
        return {} if is_stored else {self.kind: b64encode(self.to_bytes()).decode()}

    @classmethod
    def from_pin(cls, pin: Mapping[str, Any]) -> Self | None:
        """The job's own copy, if it has one of this kind."""
        return cls.from_bytes(b64decode(pin[cls.kind])) if cls.kind in pin else None
