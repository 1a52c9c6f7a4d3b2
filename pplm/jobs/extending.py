"""Admitting a job that extends a dataset."""

from collections.abc import Iterable

from pplm.errors import invalid, quoted
from pplm.jobs.deployment import Deployment
from pplm.jobs.kind import named_dataset
from pplm.spec.datasets.dataset import Dataset
from pplm.spec.datasets.labels import listed
from pplm.spec.datasets.task import TaskSpec
from pplm.spec.fields import Request
from pplm.spec.resolved import Resolved


def dataset_to_extend(deployment: Deployment, dataset_id: str, kind: str) -> Dataset:
    dataset = named_dataset(deployment, dataset_id, "spec.extends")
    if dataset.kind != kind and (dataset.kind, kind) != ("label", "synthesize"):
        cause = f"was made by {quoted(dataset.kind)}, so a job of kind {quoted(kind)} cannot add to it"
        raise invalid("spec.extends", f"{cause}. Name another dataset, or remove this.")
    return dataset


def admit_extension(spec: TaskSpec, deployment: Deployment, kind: str) -> Dataset | None:
    """The dataset that a task extends, if any. Its name and splits become the task's, unless that gives its own."""
    if not spec.extends:
        return None
    dataset = dataset_to_extend(deployment, spec.extends, kind)
    if lacking := [label for label in dataset.labels if label not in spec.meanings()]:
        raise invalid(
            "spec.labels", f"lacks {listed(lacking)} of the dataset that it extends. Add every label of that."
        )
    inherit(spec, dataset, ["splits"])
    spec.name = spec.name or dataset.name
    return dataset


def inherit(spec: Request, dataset: Dataset, names: Iterable[str]) -> None:
    for name in set(names) - spec.model_fields_set:
        setattr(spec, name, dataset.spec[name])


def extension_pins(dataset: Dataset | None) -> Resolved:
    return {"extends": dataset.id, "follows_review": True} if dataset else {}
