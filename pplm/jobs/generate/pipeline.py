"""Cuts a spec's samples into chunks, decodes each, and counts what fell short."""

from typing import Any

from pplm.decode.batching import Ranges
from pplm.jobs.generate.batch_lines import plan_without_refused
from pplm.jobs.generate.contexts import is_too_short
from pplm.jobs.generate.generation import Generation
from pplm.jobs.generate.run import ChunkResult
from pplm.jobs.generate.summary import Summary
from pplm.jobs.pipeline import Output, Pipeline, Plan, Result, Step, provenance
from pplm.models.base import Backbone
from pplm.spec.generation.generate import GenerateSpec


class GeneratePipeline(Pipeline[GenerateSpec]):
    long_phases = ("finish",)
    _generation: Generation | None = None  # kept from chunk to chunk, with the word tables of its attributes

    def plan(self, step: Step) -> Plan:
        is_exact = any(each.steering.method == "original" for each in self.spec.conditions)
        backbone = step.backbones.for_spec(self.spec, is_exact)
        if is_too_short(backbone, self.spec, step.raise_if_cancelled):
            del backbone  # so that both need not fit in memory
            backbone = step.backbones.for_spec(self.spec, is_exact, general=True)
        generation = self.generation(backbone, step)
        if step.in_batch:
            plan = plan_without_refused(generation, self.attributes, step)
        else:
            plan = generation.plan(step.raise_if_cancelled)
        resolved = provenance(backbone) | {"batch_size": plan.batch_size, "batch_bytes": plan.batch_bytes}
        return Plan(
            resolved | ({"thinks": True} if generation.candidates.may_think else {}), plan.chunks, plan.warnings
        )

    def run(self, chunk: Ranges, step: Step) -> Output:
        generation = self.generation(step.backbone(), step)
        step.raise_if_cancelled()
        made = generation.run(chunk, step.resolved["batch_size"], step.raise_if_cancelled, step.show_samples)
        return self.output(made, step)

    def finish(self, step: Step) -> Result:
        summary = Summary(self.spec, step.samples())
        return Result(summary.counts(), summary.warnings())

    def generation(self, backbone: Backbone[Any], step: Step) -> Generation:
        if self._generation is None or self._generation.backbone is not backbone:
            self._generation = Generation(backbone, self.spec, self.attributes, step.backbones.get)
        return self._generation

    def output(self, made: ChunkResult, step: Step) -> Output:
        warnings = list(made.warnings)
        if step.resolved["model_revision"] is None:
            revision = step.backbone().provenance.model_revision
            warnings.append(f"The job began with no record of its model's files. Some samples are from {revision}.")
        return Output(made.samples, warnings)
