"""Choosing the dataset that a build extends."""

from collections.abc import Iterator

from pplm.errors import quoted
from pplm.jobs.deployment import Deployment
from pplm.jobs.extending import dataset_to_extend, inherit
from pplm.spec.datasets.build import DatasetSpec
from pplm.spec.datasets.dataset import Dataset

_OF_THE_TEXT = ("text_from", "trim_to_sentence")
_INHERITED = (*_OF_THE_TEXT, "label_map", "splits", "split_by")
_ONLY_FOR_NEW_ROWS = (*_OF_THE_TEXT, "splits", "split_by", "seed", "dedupe", "balance", "balance_by")


def choose_parent(spec: DatasetSpec, deployment: Deployment) -> tuple[Dataset | None, list[str]]:
    """The dataset, and warnings. Its settings become the spec's, unless that gives its own."""
    if spec.extends is False:
        return None, []
    if spec.extends:
        parent = dataset_to_extend(deployment, spec.extends, "build_dataset")
    else:
        built = (each for each in deployment.datasets_named(spec.name) if each.kind == "build_dataset")
        if not (found := next((each for each in built if set(each.spec["jobs"]) <= set(spec.jobs)), None)):
            return None, []
        parent = found
        # The same jobs under other settings are a second try, which old rows that never change would defeat.
        if len(parent.spec["jobs"]) == len(spec.jobs) and (setting := next(_changes(spec, parent), None)):
            warning = (
                f"It has the jobs of dataset {parent.id} but another {quoted(setting)}, so it starts afresh, without "
                'the review. To keep those rows and decisions, set "extends" to that id.'
            )
            return None, [warning] * bool(deployment.decisions(parent.id))
    inherit(spec, parent, _INHERITED)
    differing = [name for name in _OF_THE_TEXT if getattr(spec, name) != parent.spec[name]]
    return parent, [f'{quoted(name)} applies only to new rows. For all, set "extends": false.' for name in differing]


def _changes(spec: DatasetSpec, parent: Dataset) -> Iterator[str]:
    """The settings that were given and that the old rows would not follow."""
    for name in _ONLY_FOR_NEW_ROWS:
        if name in spec.model_fields_set and getattr(spec, name) != parent.spec.get(name):
            yield name
    if spec.per_label and spec.per_label < (parent.spec["per_label"] or max(parent.labels.values())):
        yield "per_label"
