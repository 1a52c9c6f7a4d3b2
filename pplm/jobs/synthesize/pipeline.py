"""Writes a task's rows in chunks, one after another since each depends on those before it, and makes the dataset."""

from collections import Counter
from typing import Any

from pplm.decode.batching import Ranges
from pplm.jobs.generate.general_limits import general_warnings
from pplm.jobs.pipeline import Output, Pipeline, Plan, Result, Step, drift_warnings, provenance
from pplm.jobs.products import NewDataset
from pplm.jobs.synthesize.dataset import build_synthesized
from pplm.jobs.synthesize.spec import SynthesizeSpec
from pplm.jobs.synthesize.synthesizer import Synthesizer, writer_task
from pplm.models.base import Backbone
from pplm.writers.local.writer import LocalWriter


class SynthesizePipeline(Pipeline[SynthesizeSpec]):
    long_phases = ("finish",)
    _backbone: Backbone[Any] | None = None  # that the synthesizer writes with
    _replayed = 0  # the number of the last chunk that it has taken in

    def plan(self, step: Step) -> Plan:
        backbone = step.backbones.for_spec(self.spec, prefers_int8=True)
        self._start(backbone)
        plan = self._synthesizer.plan(step.raise_if_cancelled)
        warnings = [*general_warnings(backbone), *plan.warnings]
        return Plan(provenance(backbone) | {"batch_size": plan.batch_size}, [[]], warnings)

    def run(self, chunk: Ranges, step: Step) -> Output:
        synthesizer = self._caught_up(step)
        made = synthesizer.draw(step.resolved["batch_size"], step.raise_if_cancelled)
        synthesizer.replay(made.record)
        self._replayed = step.number
        warnings = [*drift_warnings(step), *made.warnings]
        return Output(made.samples, warnings, checkpoint=made.record, has_next=not synthesizer.is_done)

    def finish(self, step: Step) -> Result:
        if "preview_of" in step.resolved:  # which leaves no dataset behind
            counts = Counter(sample.condition for sample in step.samples())
            conditions = {label: {"samples": counts[label], "accepted": counts[label]} for label in self.spec.labels}
            return Result({"samples": counts.total(), "accepted": counts.total(), "conditions": conditions})
        tally = self._caught_up(step).tally()
        built = build_synthesized(self.spec, step.job_id, step.samples(), tally, step.raise_if_cancelled)
        return Result({}, built.warnings, NewDataset(built, built.about(self.spec, {step.job_id: step.resolved})))

    def memory_bytes(self) -> float:
        return self._synthesizer.memory_bytes if self._backbone else 0

    def _start(self, backbone: Backbone[Any]) -> None:
        writer = LocalWriter(backbone, writer_task(self.spec), [each.text for each in self.spec.examples])
        self._backbone, self._synthesizer, self._replayed = backbone, Synthesizer(writer, self.spec), 0

    def _caught_up(self, step: Step) -> Synthesizer:
        """The synthesizer, once it has replayed the chunks that others have made."""
        if (backbone := step.backbone()) is not self._backbone:
            self._start(backbone)
        for record in step.checkpoints(after=self._replayed):
            step.raise_if_cancelled()
            self._synthesizer.replay(record)
        return self._synthesizer
