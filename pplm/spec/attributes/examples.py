"""A built-in classifier on a model that no head is shipped for: a few examples, which a head is fitted to."""

import json
from dataclasses import dataclass
from typing import Any, Self

from pplm.spec.attributes.base import Definition

Rows = tuple[tuple[str, ...], ...]


@dataclass(frozen=True)
class ExamplesDefinition(Definition):
    """Only jobs hold one, so it has no `Fields` and is not among the kinds that users can write."""

    kind, noun = "examples", "a head"
    methods, takes_trained_models, looks_ahead = ("adaptive", "original"), False, True

    labels: tuple[str, ...] = ()
    examples: Rows = ()  # of each label
    counterfactuals: Rows = ()  # sets of texts that are to score alike
    descriptions: tuple[str, ...] = ()
    neutral_words: tuple[str, ...] = ()

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        return cls(**{name: _frozen(value) for name, value in json.loads(data).items()})


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list) else value
