"""What a kind of attribute is: a `Definition` that users give and jobs store, and a model that scores and steers.

To add a kind, subclass both in one file, and name the definition in `pplm.spec.attributes.references.KINDS`.
"""

from __future__ import annotations

import json
from abc import ABC, abstractmethod
from base64 import b64decode, b64encode
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Self

if TYPE_CHECKING:
    from torch import Tensor

    from pplm.models.base import Backbone
    from pplm.spec.attributes.head import HeadDefinition
    from pplm.spec.fields import Request
    from pplm.spec.generation.generate import GenerateSpec
    from pplm.spec.generation.steering import Steering
    from pplm.spec.generation.uses import Use
    from pplm.steering.adaptive.guide import Guide
    from pplm.steering.sequence import Sequence


class Definition(ABC):
    """An attribute's content, apart from any language model. A subclass is a frozen dataclass of its `Fields`."""

    kind: ClassVar[str]  # its key in the registry and the database
    noun: ClassVar[str]  # for messages, such as "a bag of words"
    Fields: ClassVar[type[Request]]  # what users write to define one
    is_inline: ClassVar[bool] = True  # whether a condition may hold those fields itself, with nothing stored
    methods: ClassVar[Collection[str]] = ("adaptive",)  # those that can steer by it
    takes_trained_models: ClassVar[bool] = True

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
        return dict(vars(self))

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

    def check(self, use: Use, spec: GenerateSpec) -> None:  # noqa: B027
        """Raise InvalidInput at submission for a use that cannot work."""

    @abstractmethod
    def load(self, job: JobContext) -> AttributeModel: ...


@dataclass(frozen=True)
class JobContext:
    """What a definition needs to become a model."""

    backbone: Backbone[Any]
    spec: GenerateSpec
    key: str  # of its score
    label: str | None
    reader_of: Callable[[HeadDefinition], Backbone[Any]]  # the model that a head is for, loaded on demand


@dataclass(frozen=True)
class Texts:
    """A batch's finished texts, to be scored."""

    sequences: list[Sequence]
    completions: list[str]
    token_ids: list[list[int]]
    mean_states: Tensor  # [texts, hidden], of each whole text; empty unless some model `needs_mean_states`
    raise_if_cancelled: Callable[[], None]  # to call between long passes. It raises if the job is to stop.
    memo: dict[Any, Any] = field(default_factory=dict)  # for work that several models can share


class AttributeModel(ABC):
    """p(a|x) on one backbone. Every model scores. It steers under each method whose part below it fills in."""

    needs_mean_states = False  # whether the decoder must keep them for `score`
    looks_ahead = False  # whether it has a `loss`
    extra_caches = 0  # that its guide holds for each sequence, which bounds a batch's size

    def __init__(self, backbone: Backbone[Any]) -> None:
        self.backbone = backbone

    @abstractmethod
    def score(self, texts: Texts) -> list[float]:
        """How much each text has of the attribute, from 0 to 1."""

    # For `adaptive`.

    def token_bias(self) -> Tensor:
        """What to add to each token's logit, to steer toward the attribute at strength 1. [vocabulary]."""
        raise NotImplementedError

    def guide(self, toward: bool) -> type[Guide]:
        """What steers by it. The default adds `token_bias`; other guides follow the text, or give a gradient."""
        from pplm.steering.adaptive.guide import BiasGuide

        return BiasGuide

    # For `original`.

    def target_tokens(self) -> Tensor | None:
        """The tokens w of the loss −log Σ p[w] (the paper's equation 4), if it has that loss."""
        return None

    def loss(self, mean_states: Tensor, pull: Tensor) -> Tensor:
        """Each row's loss on its mean hidden state (equation 5). A negative pull steers away."""
        raise NotImplementedError

    # For planning a job.

    def for_steering(self, spec: GenerateSpec) -> AttributeModel:
        """The model that steers, where that is not the one that scores."""
        return self

    def warnings(self, use: Use, spec: GenerateSpec) -> Iterator[str]:
        """Warnings of steering that will not be done as asked. Raises InvalidInput if none of it can be."""
        yield from ()

    def extra_positions(self, steering: Steering | None) -> int:
        """The room that it needs in the context beside the text. `steering` is None where it only scores."""
        return 0

    def tensor(self, values: Any) -> Tensor:
        """A list or an array on the backbone's device."""
        import torch

        return torch.tensor(values, device=self.backbone.device)
