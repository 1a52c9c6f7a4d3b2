"""Runs a spec in this process, with no server or queue."""

import warnings
from collections import Counter
from collections.abc import Iterable, Mapping
from functools import cache, partial
from typing import Any

from pplm import local_generators
from pplm.catalog.resolve import GivenAttributes, Pinned, resolve
from pplm.jobs.generate.generation import Generation
from pplm.jobs.generate.selection import Shortfall, weak_steering
from pplm.models.devices import choose_device
from pplm.models.loading import LoadedBackbones
from pplm.spec.generation.generate import GenerateSpec
from pplm.spec.job import NewJob
from pplm.spec.parsing import parse
from pplm.spec.sample import Sample

_on_device = cache(partial(LoadedBackbones, find_trained=local_generators.read))


def loaded_backbones(device: str, dtype: str) -> LoadedBackbones:
    """This process's backbones. Those of all dtypes count toward one device's memory."""
    return _on_device(str(choose_device(device))).in_dtype(dtype)


def generate(
    spec: Mapping[str, Any],
    *,
    attributes: Iterable[Mapping[str, Any]] = (),
    device: str = "auto",
    dtype: str = "auto",
    cuda_graphs: bool = False,
) -> list[Sample]:
    """The samples of a job's `spec`, in index order. The model stays loaded for the next call.

    Its `model` may be a trained generator, by its name or the folder that it was exported to.
    `attributes` are bags and heads that the spec may name, each as the body of `POST /v1/attributes`.
    Bad input raises InvalidInput, and whatever is not done as asked is a UserWarning.
    """
    checked = parse(NewJob, {"spec": dict(spec)}).spec
    given, backbones = GivenAttributes(attributes), loaded_backbones(device, dtype)
    pinned = resolve(checked, given, None, local_generators.versions(checked.model, backbones))
    return run_spec(checked, pinned, backbones, cuda_graphs)


def run_spec(
    spec: GenerateSpec, pinned: Mapping[str, Pinned], backbones: LoadedBackbones, cuda_graphs: bool = False
) -> list[Sample]:
    generation = Generation(backbones.for_spec(spec), spec, pinned, cuda_graphs, backbones.get)
    plan = generation.plan()
    for warning in plan.warnings:
        warnings.warn(warning, stacklevel=3)
    made = [generation.run(chunk, plan.batch_size) for chunk in plan.chunks]
    samples = [sample for each in made for sample in each.samples]
    shortfall = Shortfall(spec)
    shortfall.add(samples)
    noted = dict.fromkeys(warning for each in made for warning in each.warnings)
    noted |= dict.fromkeys(weak_steering(spec, ((each.condition, each.scores.attributes) for each in samples)))
    for warning in (*noted, *shortfall.warnings(Counter(sample.condition for sample in samples))):
        warnings.warn(warning, stacklevel=3)
    return sorted(samples, key=lambda sample: sample.index)
