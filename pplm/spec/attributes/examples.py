"""A built-in classifier on a model that no head is shipped for: a few examples, which a head is fitted to."""

from __future__ import annotations

import json
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self
from weakref import WeakKeyDictionary

from pplm.spec.attributes.base import Definition, JobContext
from pplm.spec.attributes.head import Head, HeadDefinition, check_horizon

if TYPE_CHECKING:
    from pplm.models.base import Backbone
    from pplm.spec.generation.generate import GenerateSpec
    from pplm.spec.generation.uses import Use

Rows = tuple[tuple[str, ...], ...]
_fitted: WeakKeyDictionary[Backbone[Any], dict[ExamplesDefinition, HeadDefinition]] = WeakKeyDictionary()


@dataclass(frozen=True)
class ExamplesDefinition(Definition):
    """Only jobs hold one, so it has no `Fields` and is not among the kinds that users can write."""

    kind, noun = "examples", "a head"
    methods, takes_trained_models = ("adaptive", "original"), False

    labels: tuple[str, ...] = ()
    examples: Rows = ()  # of each label
    counterfactuals: Rows = ()  # sets of texts that are to score alike
    descriptions: tuple[str, ...] = ()
    neutral_words: tuple[str, ...] = ()

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        return cls(**{name: _frozen(value) for name, value in json.loads(data).items()})

    def check(self, use: Use, spec: GenerateSpec) -> None:
        check_horizon(use, spec)

    def load(self, job: JobContext) -> Head:
        """The head is fitted on first use, and kept for as long as the model stays loaded."""
        from pplm.training.few_shot import fit_few

        heads = _fitted.setdefault(job.backbone, {})
        if self not in heads:
            heads[self] = fit_few(job.backbone, self, job.spec.model)
        return heads[self].load(job)


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list) else value
