"""Two chunks set a job up, and rounds of others write drafts. `finish` merges those, and at last makes the dataset."""

from collections import Counter
from functools import cached_property, partial
from typing import Any

from pplm.datasets.classifier import pack_embeddings
from pplm.datasets.worth import Labelled
from pplm.decode.batching import Ranges
from pplm.jobs.generate.general_limits import general_warnings
from pplm.jobs.pipeline import Output, Pipeline, Plan, Result, Step, provenance
from pplm.jobs.synthesize.dataset import Tally, build_synthesized
from pplm.jobs.synthesize.merging import Ledger, is_worth_a_merge, merge
from pplm.jobs.synthesize.records import Setup
from pplm.jobs.synthesize.rounds import Round, chunks_for, later_round
from pplm.jobs.synthesize.selection import usual_to_fit
from pplm.jobs.synthesize.spec import SynthesizeSpec
from pplm.jobs.synthesize.synthesizer import Synthesizer, unwritten_language, writer_task
from pplm.jobs.versions import Parent, new_version
from pplm.labelling.languages import TaskLanguage, task_language
from pplm.models.base import Backbone
from pplm.models.encoder import Encoder
from pplm.spec.datasets.examples import different_texts
from pplm.spec.known_models import KNOWN_MODELS, is_remote
from pplm.spec.resolved import Resolved
from pplm.text.language import ENGLISH
from pplm.writers.base import Task, Writer
from pplm.writers.local.fitted import FittedWriter
from pplm.writers.local.prompted import PromptedWriter
from pplm.writers.remote.writer import RemoteWriter

FEWEST_TO_FIT = 100  # real texts. Fewer teach more when prompts show them.


class SynthesizePipeline(Pipeline[SynthesizeSpec]):
    long_phases = ("finish",)
    _synthesizer: Synthesizer | None = None
    _backbone: Backbone[Any] | None = None  # that it writes with
    _round: tuple[int, Round] | None = None  # with the number of the step that started it

    def plan(self, step: Step) -> Plan:
        spec, language = self.spec, self._language
        if language.code != ENGLISH and spec.model in KNOWN_MODELS and not KNOWN_MODELS[spec.model].is_multilingual:
            raise unwritten_language(spec.model, language.code, "it was trained on English")
        resolved: Resolved = {"language": language.code, "fitted_cache": False}
        backbone, warnings = None if is_remote(spec.model) else step.backbones.for_spec(spec), language.warnings
        if backbone:
            fits = not backbone.provenance.general_backbone and different_texts(spec.real_texts()) >= FEWEST_TO_FIT
            resolved |= provenance(backbone) | {"fitted_cache": fits}
            warnings = [*general_warnings(backbone), *warnings]
        plan = self._start(backbone, resolved, step).plan(step.raise_if_cancelled)
        return Plan(resolved | plan.resolved, [[]], [*warnings, *plan.warnings])

    def run(self, chunk: Ranges, step: Step) -> Output:
        """chunk: empty to set the job up, or else the number of the step that started its round."""
        backbone = None if is_remote(self.spec.model) else step.backbone()
        if not (synthesizer := self._synthesizer) or backbone is not self._backbone:
            synthesizer = self._start(backbone, step.resolved, step)
        synthesizer.writer.resume(step.checkpoint(-step.number), partial(step.save_checkpoint, -step.number))
        batch_size = step.resolved["batch_size"]
        if not (chunk and synthesizer.is_ready):
            read, prepared = Setup.of(step)
            if not read:
                read, warnings = synthesizer.read(step.raise_if_cancelled)
                return Output(warnings=warnings, checkpoint=read.to_bytes(), chunks=[[]])
            if not prepared:
                return Output(checkpoint=synthesizer.prepare(read, batch_size, step.raise_if_cancelled).to_bytes())
            if not chunk:
                return Output()
            synthesizer.study(read, prepared)
        if not self._round or self._round[0] != chunk[0][0]:
            self._round = chunk[0][0], Round.model_validate_json(step.checkpoint(chunk[0][0]) or b"")
        started_at, current = self._round
        record, warnings = synthesizer.write(
            current, at := step.number - started_at - 1, batch_size, step.raise_if_cancelled
        )
        return Output(
            warnings=warnings, checkpoint=record.to_bytes(), calls_finish=is_worth_a_merge(current.chunks[at])
        )

    def finish(self, step: Step) -> Result | Output:
        if not ((ledger := Ledger.of(step)) and ledger.is_done):
            return merge(self.spec, ledger, step)
        if "preview_of" in step.resolved:  # which leaves no dataset behind
            counts = Counter(sample.condition for sample in step.samples())
            conditions = {
                label: {"samples": counts[label], "accepted": counts[label]} for label in self.spec.meanings()
            }
            values = {"samples": counts.total(), "accepted": counts.total(), "conditions": conditions}
            return Result(values | self._projection(ledger, step))
        parent, embeddings = Parent.extended_by(step.deployment, step.resolved), None
        tally = self._tally(ledger, Setup.of(step))
        built = build_synthesized(self.spec, step.job_id, step.samples(), tally, step.raise_if_cancelled, parent)
        if parent and parent.dataset.has_real_texts:  # whose classifier reads every row's embedding
            texts = [each.completion for each in step.samples()]
            encoder = Encoder(*parent.dataset.encoder, step.backbones.device)
            embeddings = pack_embeddings(encoder.embed(texts, step.raise_if_cancelled))
        sources = {step.job_id: step.resolved}
        return Result({}, built.warnings, new_version(parent, built, self.spec, sources, embeddings))

    def memory_bytes(self) -> float:
        return self._synthesizer.memory_bytes if self._synthesizer else 0

    def writer(self, backbone: Backbone[Any] | None, task: Task, resolved: Resolved, step: Step) -> Writer:
        real = [each.text for each in self.spec.real_texts()]
        if backbone is None:
            return RemoteWriter(step.remote_server(), self.spec.model, task, resolved)
        return (FittedWriter if resolved.get("fitted_cache") else PromptedWriter)(backbone, task, real)

    @cached_property
    def _language(self) -> TaskLanguage:
        return task_language(self.spec)

    def _start(self, backbone: Backbone[Any] | None, resolved: Resolved, step: Step) -> Synthesizer:
        language = self._language._replace(code=resolved.get("language", ENGLISH))
        writer = self.writer(backbone, writer_task(self.spec, language.code), resolved, step)
        self._synthesizer, self._backbone = Synthesizer(writer, self.spec, language, step.backbones.device), backbone
        return self._synthesizer

    def _tally(self, ledger: Ledger, setup: Setup) -> Tally:
        assert setup.read and setup.prepared
        real, held_out = self.spec.real_texts(), setup.read.selection.held_out if setup.read.selection else ()
        return Tally(
            drawn={label: rows.drawn for label, rows in ledger.labels.items()},
            removed={label: rows.removed for label, rows in ledger.labels.items()},
            stopped={label: why for label, rows in ledger.labels.items() if (why := rows.given_up)},
            masked=setup.prepared.masked or sum(map(len, setup.read.details or ())),
            held_out=[Labelled(real[at].text, label) for at, label in held_out],
            tokens=ledger.tokens,
            masks=setup.prepared.masks,
        )

    def _projection(self, ledger: Ledger, step: Step) -> dict[str, Any]:
        """The whole job's time, as what one worker must do alone and what so many can share."""
        (read, prepared), whole, batch_size = Setup.of(step), step.resolved["preview_of"], step.resolved["batch_size"]
        if not (ledger.rows and read and read.selection and prepared):
            return {}
        sound, alone = sum(each.drawn - each.removed.total() for each in ledger.labels.values()), read.seconds
        alone += prepared.seconds
        if step.resolved["fitted_cache"] and (fitted := len(read.selection.read)):
            alone *= max(1, min(usual_to_fit(self.spec, whole), fitted + len(read.selection.counted)) / fitted)
        workers = chunks_for(later_round(whole, batch_size), whole, batch_size)
        return {"projection": {"alone": alone, "shared": whole * ledger.seconds / sound, "workers": workers}}
