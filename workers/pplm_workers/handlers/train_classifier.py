"""The three phases of a `train_classifier` job. Each chunk reads some examples and is a checkpoint; Finish fits."""

import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import safetensors.torch
import torch

from pplm.catalog.trained import versioned_name
from pplm.jobs.train_classifier.fitting import fit_head
from pplm.jobs.train_classifier.spec import ClassifierSpec
from pplm.models.base import Backbone
from pplm.models.pretrained.adapters import Adapter
from pplm.models.pretrained.weights import weights_digest
from pplm.spec.datasets.examples import Example
from pplm.store.queue import phases
from pplm.store.queue.checkpoints import read_checkpoints
from pplm.store.queue.leases import Lease
from pplm.training.features import VIEWS, example_context, pooled_views, slices
from pplm_workers.handlers.base import Commit, Handler, pinned_backbone, provenance


class ClassifierHandler(Handler):
    long_phases = ("prepare", "work", "finish")

    def prepare(self, lease: Lease, raise_if_cancelled: Callable[[], None]) -> Commit:
        spec: ClassifierSpec = self._spec(lease)
        adapter = Adapter(spec.adapter, spec.adapter_revision) if spec.adapter else None
        backbone = self._backbones.get(spec.model, spec.revision, adapter=adapter)
        parts = slices(backbone, _contexts(backbone, spec.examples, raise_if_cancelled))
        plan = [[(at, at + 1) for at in part] for part in parts]
        return partial(phases.complete_prepare, self._database, lease, provenance(backbone), plan, [])

    def work(self, lease: Lease, raise_if_cancelled: Callable[[], None]) -> Commit:
        examples, own = self._spec(lease).examples, [at for each in lease.ranges for at in range(*each)]
        with pinned_backbone(self._backbones, lease) as backbone:
            start = time.perf_counter()
            views = pooled_views(
                backbone, _contexts(backbone, (examples[at] for at in own), raise_if_cancelled), raise_if_cancelled
            )
            seconds = time.perf_counter() - start
        content = safetensors.torch.save({"examples": torch.tensor(own), "views": views})
        return partial(phases.complete_checkpoint, self._database, lease, content, len(own), seconds)

    def finish(self, lease: Lease, raise_if_cancelled: Callable[[], None]) -> Commit:
        spec: ClassifierSpec = self._spec(lease)
        with pinned_backbone(self._backbones, lease) as backbone:
            views = torch.zeros(len(spec.examples), len(VIEWS), backbone.hidden_size)
            for part in map(safetensors.torch.load, read_checkpoints(self._database, lease.job_number)):
                raise_if_cancelled()
                views[part["examples"]] = part["views"]
            trained = fit_head(
                backbone, spec, _contexts(backbone, spec.examples, raise_if_cancelled), views, raise_if_cancelled
            )
            if "model_version" in lease.resolved:
                head = replace(trained.head, model=versioned_name(spec.model, spec.revision))
            else:
                head = replace(trained.head, weights_digest=weights_digest(backbone.provenance), adapter=spec.adapter)
        outcome = head, trained.metrics, trained.warnings
        return partial(phases.complete_classifier, self._database, lease, spec.name, *outcome)


def _contexts(
    backbone: Backbone[Any], examples: Iterable[Example], raise_if_cancelled: Callable[[], None]
) -> list[list[int]]:
    contexts = []
    for example in examples:
        raise_if_cancelled()
        contexts.append(example_context(backbone, example.text))
    return contexts
