"""`pplm.generate`, and the models that this process keeps loaded."""

from collections.abc import Iterable, Mapping
from functools import cache, partial
from typing import Any

from pplm.catalog.resolve import GivenAttributes
from pplm.jobs.deployment import Deployment
from pplm.jobs.generate.pipeline import GeneratePipeline
from pplm.library import generators
from pplm.library.driver import admit_here, run_here
from pplm.models.devices import choose_device
from pplm.models.loading import LoadedBackbones
from pplm.spec.generation.generate import DEFAULT_MODEL
from pplm.spec.sample import Sample

_on_device = cache(partial(LoadedBackbones, find_trained=generators.read))


def loaded_backbones(device: str, dtype: str) -> LoadedBackbones:
    """This process's backbones. Those of all dtypes count toward one device's memory."""
    return _on_device(str(choose_device(device))).in_dtype(dtype)


def generate(
    spec: Mapping[str, Any],
    *,
    attributes: Iterable[Mapping[str, Any]] = (),
    device: str = "auto",
    dtype: str = "auto",
) -> list[Sample]:
    """The samples of a job's `spec`, in index order. The model stays loaded for the next call.

    Its `model` may be a trained generator, by its name or the folder that it was exported to.
    `attributes` are bags and heads that the spec may name, each as the body of `POST /v1/attributes`.
    Bad input raises InvalidInput, and whatever is not done as asked is a UserWarning.
    """
    backbones = loaded_backbones(device, dtype)
    trained = generators.versions(str(spec.get("model") or DEFAULT_MODEL), backbones)
    job = admit_here("generate", spec, Deployment(trained=trained, attributes=GivenAttributes(attributes)))
    return run_here(GeneratePipeline, job, backbones).samples
