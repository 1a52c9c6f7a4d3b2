"""Runs a spec in this process, with no server, queue or database."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import Any

from pplm.backbones.loading import LoadedBackbones
from pplm.catalog.definitions import Definition, define
from pplm.catalog.resolve import Shelf, resolve
from pplm.engine.generation import Generation
from pplm.spec.attributes import NewAttribute
from pplm.spec.generate import GenerateSpec
from pplm.spec.job import NewJob
from pplm.spec.parsing import parse
from pplm.spec.sample import Sample

_backbones = cache(LoadedBackbones)


class _GivenAttributes:
    def __init__(self, attributes: Iterable[Mapping[str, Any]]) -> None:
        self._given: dict[str, list[Definition]] = {}
        for attribute in attributes:
            new = parse(NewAttribute, dict(attribute))
            self._given.setdefault(new.name, []).append(define(new, None))

    def versions(self) -> Mapping[str, Sequence[int]]:
        return {name: range(1, len(given) + 1) for name, given in self._given.items()}

    def definition(self, name: str, version: int) -> Definition:
        return self._given[name][version - 1]


def generate(
    spec: Mapping[str, Any], *, attributes: Iterable[Mapping[str, Any]] = (), device: str = "auto", dtype: str = "auto"
) -> list[Sample]:
    """The samples of a job's `spec`, in index order. The model stays loaded for the next call.

    `attributes` are bags and heads that the spec may name, each as the body of `POST /v1/attributes`.
    Bad input raises InvalidInput, and whatever is not done as asked is a UserWarning.
    """
    return run_spec(parse(NewJob, {"spec": dict(spec)}).spec, _GivenAttributes(attributes), device, dtype)


def run_spec(spec: GenerateSpec, shelf: Shelf, device: str, dtype: str) -> list[Sample]:
    pinned = resolve(spec, shelf, None)
    generation = Generation(_backbones(device, dtype).get(spec.model, spec.revision), spec, pinned)
    plan = generation.plan()
    for warning in plan.warnings:
        warnings.warn(warning, stacklevel=3)
    samples = [sample for chunk in plan.chunks for sample in generation.run(chunk, plan.batch_size)]
    return sorted(samples, key=lambda sample: sample.index)
