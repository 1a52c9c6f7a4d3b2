"""An attribute model: what a job makes of an attribute's definition, to score and to steer by."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from pplm.models.base import Backbone
from pplm.models.pretrained.adapters import Adapter
from pplm.spec.generation.generate import GenerateSpec
from pplm.spec.generation.steering import Steering
from pplm.spec.generation.uses import Use
from pplm.steering.prompt import TokenizedPrompt

Load = Callable[[str, str | None, None, Adapter | None], Backbone[Any]]  # by name, revision, dtype and adapter


@dataclass(frozen=True)
class JobContext:
    """What a definition needs to become a model."""

    backbone: Backbone[Any]
    spec: GenerateSpec
    key: str  # of its score
    label: str | None
    load: Load | None  # for an attribute that reads with another model than the job's


@dataclass(frozen=True)
class Texts:
    """A batch's finished texts, to be scored."""

    prompts: Sequence[TokenizedPrompt]
    completions: list[str]
    token_ids: list[list[int]]
    mean_states: Tensor  # [texts, hidden], of each whole text; empty unless some model `needs_mean_states`
    raise_if_cancelled: Callable[[], None]  # to call between long passes
    memo: dict[Any, Any] = field(default_factory=dict)  # for work that several models can share


class AttributeModel(ABC):
    """p(a|x) on one backbone. Every model scores. `adaptive` steers by its guides, and `original` by its losses."""

    needs_mean_states = False  # whether the decoder must keep them for `score`
    looks_ahead = False  # whether it has a `loss`

    def __init__(self, backbone: Backbone[Any]) -> None:
        self.backbone = backbone

    @abstractmethod
    def score(self, texts: Texts) -> list[float]:
        """How much each text has of the attribute, from 0 to 1."""

    def target_tokens(self) -> Tensor | None:
        """The tokens w of the loss −log Σ p[w] (the paper's equation 4), if it has that loss."""
        return None

    def loss(self, mean_states: Tensor, pull: Tensor) -> Tensor:
        """Each row's loss on its mean hidden state (equation 5). A negative pull steers away."""
        raise NotImplementedError

    def for_steering(self, spec: GenerateSpec) -> "AttributeModel":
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
        return torch.tensor(values, device=self.backbone.device)
