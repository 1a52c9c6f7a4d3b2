"""Writes a task's rows in chunks, one after another since each depends on those before it, and makes the dataset."""

from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from itertools import chain
from typing import Any

from pplm.datasets.worth import Labelled
from pplm.decode.batching import Ranges
from pplm.jobs.generate.general_limits import general_warnings
from pplm.jobs.pipeline import Output, Pipeline, Plan, Result, Step, drift_warnings, provenance
from pplm.jobs.synthesize.dataset import build_synthesized
from pplm.jobs.synthesize.spec import SynthesizeSpec
from pplm.jobs.synthesize.synthesizer import Synthesizer, writer_task
from pplm.jobs.versions import Parent, extended_dataset, new_version
from pplm.labelling.languages import TaskLanguage, task_language
from pplm.models.base import Backbone
from pplm.spec.datasets.examples import different_texts
from pplm.spec.resolved import Resolved
from pplm.text.language import ENGLISH
from pplm.writers.local.fitted import FittedWriter
from pplm.writers.local.prompted import PromptedWriter

FEWEST_TO_FIT = 100  # real texts. Fewer teach more when prompts show them.


def fits_cache(spec: SynthesizeSpec, backbone: Backbone[Any]) -> bool:
    return not backbone.provenance.general_backbone and different_texts(spec.real_texts()) >= FEWEST_TO_FIT


class SynthesizePipeline(Pipeline[SynthesizeSpec]):
    long_phases = ("finish",)
    _backbone: Backbone[Any] | None = None  # that the synthesizer writes with
    _replayed = 0  # the number of the last chunk that it has taken in

    def plan(self, step: Step) -> Plan:
        backbone = step.backbones.for_spec(self.spec)
        resolved: Resolved = {"language": self._language.code, "fitted_cache": fits_cache(self.spec, backbone)}
        self._start(backbone, resolved, step)
        plan = self._synthesizer.plan(step.raise_if_cancelled)
        warnings = [*general_warnings(backbone), *self._language.warnings, *plan.warnings]
        return Plan(provenance(backbone) | resolved | {"batch_size": plan.batch_size}, [[]], warnings)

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
            conditions = {
                label: {"samples": counts[label], "accepted": counts[label]} for label in self.spec.meanings()
            }
            return Result({"samples": counts.total(), "accepted": counts.total(), "conditions": conditions})
        tally = self._caught_up(step).tally()
        old = parent.rows if (parent := Parent.extended_by(step.deployment, step.resolved)) else ()
        built = build_synthesized(self.spec, step.job_id, step.samples(), tally, step.raise_if_cancelled, old)
        return Result({}, built.warnings, new_version(parent, built, self.spec, {step.job_id: step.resolved}))

    def memory_bytes(self) -> float:
        return self._synthesizer.memory_bytes if self._backbone else 0

    @cached_property
    def _language(self) -> TaskLanguage:
        return task_language(self.spec)

    def _start(self, backbone: Backbone[Any], resolved: Resolved, step: Step) -> None:
        spec, language = self.spec, self._language._replace(code=resolved.get("language", ENGLISH))
        kind = FittedWriter if resolved.get("fitted_cache") else PromptedWriter
        writer = kind(backbone, writer_task(spec, language.code), [each.text for each in spec.real_texts()])
        self._synthesizer = Synthesizer(writer, spec, language, backbone.device, list(_earlier_texts(step)))
        self._backbone, self._replayed = backbone, 0

    def _caught_up(self, step: Step) -> Synthesizer:
        """The synthesizer, once it has replayed the chunks that others have made."""
        if (backbone := step.backbone()) is not self._backbone:
            self._start(backbone, step.resolved, step)
        for record in step.checkpoints(after=self._replayed):
            step.raise_if_cancelled()
            self._synthesizer.replay(record)
        return self._synthesizer


def _earlier_texts(step: Step) -> Iterator[Labelled]:
    """All that was written for the dataset that the job extends, whatever its reviews made of it."""
    if "extends" in step.resolved:
        for job_id in extended_dataset(step.deployment, step.resolved["extends"]).sources:
            samples = chain.from_iterable(step.deployment.samples(step.deployment.job(job_id)))
            yield from (Labelled(each.completion, each.condition) for each in samples)
