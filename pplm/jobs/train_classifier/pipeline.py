"""Each chunk has the model read some of the examples, and `finish` fits the head."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import safetensors.torch
import torch

from pplm.catalog.trained import versioned_name
from pplm.decode.batching import Ranges
from pplm.jobs.pipeline import Output, Pipeline, Plan, Result, Step, provenance
from pplm.jobs.products import NewAttribute
from pplm.jobs.train_classifier.fitting import fit_head
from pplm.jobs.train_classifier.spec import ClassifierSpec
from pplm.models.base import Backbone
from pplm.models.pretrained.weights import weights_digest
from pplm.spec.datasets.examples import Example
from pplm.training.features import VIEWS, example_context, pooled_views, slices


class ClassifierPipeline(Pipeline[ClassifierSpec]):
    long_phases = ("prepare", "work", "finish")

    def plan(self, step: Step) -> Plan:
        backbone = step.backbones.for_spec(self.spec)
        parts = slices(backbone, _contexts(backbone, self.spec.examples, step))
        return Plan(provenance(backbone), [[(at, at + 1) for at in part] for part in parts])

    def run(self, chunk: Ranges, step: Step) -> Output:
        backbone, own = step.backbone(), [at for each in chunk for at in range(*each)]
        contexts = _contexts(backbone, (self.spec.examples[at] for at in own), step)
        views = pooled_views(backbone, contexts, step.raise_if_cancelled)
        return Output(
            checkpoint=safetensors.torch.save({"examples": torch.tensor(own), "views": views}), units=len(own)
        )

    def finish(self, step: Step) -> Result:
        spec, backbone = self.spec, step.backbone()
        views = torch.zeros(len(spec.examples), len(VIEWS), backbone.hidden_size)
        for part in map(safetensors.torch.load, step.checkpoints()):
            step.raise_if_cancelled()
            views[part["examples"]] = part["views"]
        trained = fit_head(backbone, spec, _contexts(backbone, spec.examples, step), views, step.raise_if_cancelled)
        if "model_version" in step.resolved:
            head = replace(trained.head, model=versioned_name(spec.model, spec.revision))
        else:
            head = replace(trained.head, weights_digest=weights_digest(backbone.provenance), adapter=spec.adapter)
        return Result(trained.metrics, trained.warnings, NewAttribute(spec.name, head))


def _contexts(backbone: Backbone[Any], examples: Iterable[Example], step: Step) -> list[list[int]]:
    contexts = []
    for example in examples:
        step.raise_if_cancelled()
        contexts.append(example_context(backbone, example.text))
    return contexts
