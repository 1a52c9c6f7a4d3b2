"""The plan chooses an encoder for the texts' language, each chunk embeds some texts, and `finish` labels them all."""

from collections import Counter
from random import Random
from typing import Any

import numpy as np

from pplm.datasets.building import Built, add_worth
from pplm.datasets.candidates import Candidate
from pplm.datasets.classifier import pack_embeddings, unpack_embeddings
from pplm.datasets.report import make_report
from pplm.datasets.splits import split, split_warnings
from pplm.decode.batching import Ranges, cut
from pplm.jobs.label.labelling import label_rows
from pplm.jobs.label.spec import LabelSpec
from pplm.jobs.pipeline import Output, Pipeline, Plan, Result, Step, environment
from pplm.jobs.versions import Parent, extended_dataset, new_version
from pplm.labelling.languages import task_language
from pplm.models.encoder import Encoder
from pplm.spec.datasets.dataset import DatasetRow
from pplm.spec.datasets.examples import OwnText
from pplm.spec.resolved import Resolved
from pplm.spec.sample import Scores
from pplm.text.words import dedup_key, distinct

TEXTS_A_CHUNK = 1_000


class LabelPipeline(Pipeline[LabelSpec]):
    long_phases = ("work", "finish")
    _encoder: Encoder | None = None

    def plan(self, step: Step) -> Plan:
        language, device = task_language(self.spec), step.backbones.device
        name, revision = language.encoder, None
        if "extends" in step.resolved:  # whose embeddings these must be comparable with
            name, revision = extended_dataset(step.deployment, step.resolved["extends"]).encoder
        self._encoder = Encoder(name, revision, device)
        resolved: Resolved = {"model": self._encoder.name, "model_revision": self._encoder.revision}
        resolved |= {"language": language.code, "device": device.type}
        return Plan(
            resolved | environment(device), list(cut([(0, self.spec.total())], TEXTS_A_CHUNK)), language.warnings
        )

    def run(self, chunk: Ranges, step: Step) -> Output:
        texts = [each.text for start, stop in chunk for each in self.spec.texts[start:stop]]
        embeddings = self._loaded(step).embed(texts, step.raise_if_cancelled)
        return Output(checkpoint=pack_embeddings(embeddings), units=len(texts))

    def finish(self, step: Step) -> Result:
        spec, encoder = self.spec, self._loaded(step)
        embeddings = pack_embeddings(np.concatenate([unpack_embeddings(each) for each in step.checkpoints()]))
        parent = Parent.extended_by(step.deployment, step.resolved)
        seen = {each.text for job in parent.dataset.sources for each in _texts(step, job)} if parent else set()
        given = [_row(each, at, step) for at, each in enumerate(spec.texts) if each.text.strip()]
        new = [Candidate(row.label, 0, "", row.text, row.model_dump_json()) for row in given if row.text not in seen]
        candidates = [*(parent.rows if parent else ()), *new]

        def read(job: str) -> bytes:
            return embeddings if job == step.job_id else step.deployment.embeddings(job)

        task = spec.model_dump(exclude={"texts", "examples", "test"})
        labelling, warnings = label_rows(candidates, read, task, spec.examples, encoder, step.raise_if_cancelled)
        if unused := sum(row.confidence == 1 and row.text in seen for row in given):
            warnings.append(f"Labels of texts that the dataset already had were not used ({unused:,}). Review those.")

        for each in candidates:  # so that repeats share a split
            each.group = dedup_key(each.completion)
        homes = {each.group: each.split for each in candidates if each.split}
        splits = split(spec.splits, "prompt", candidates, Random(spec.seed), homes)
        removed: dict[Any, Counter[str]] = {label: Counter() for label in spec.meanings()}
        removed[None] = Counter(empty=len(spec.texts) - len(given), duplicate=len(given) - len(new))
        steps = ["empty", "duplicate"] if parent else ["empty"]
        report = make_report(candidates, splits, removed, steps, {}, step.raise_if_cancelled)
        built = Built(splits, report | {"labelling": labelling}, warnings, candidates)
        built.warnings.extend(split_warnings(spec.splits, "sample", splits))
        if spec.test:
            shuffled = Random(spec.seed).sample(candidates, len(candidates))
            add_worth(built, shuffled, spec.meanings(), spec.examples, spec.test, step.raise_if_cancelled)
        return Result({}, built.warnings, new_version(parent, built, spec, {step.job_id: step.resolved}, embeddings))

    def memory_bytes(self) -> float:
        return 2**29 + 1_000 * len(self.spec.texts)

    def _loaded(self, step: Step) -> Encoder:
        pinned = step.resolved["model"], step.resolved["model_revision"]
        self._encoder = self._encoder or Encoder(*pinned, step.backbones.device)
        return self._encoder


def _texts(step: Step, job_id: str) -> list[OwnText]:
    texts: list[OwnText] = step.deployment.inputs(job_id)[0].texts
    return texts


def _row(own: OwnText, index: int, step: Step) -> DatasetRow:
    return DatasetRow(
        text=own.text,
        label=own.label or "",
        confidence=1.0 if own.label else 0.0,
        split="",
        job=step.job_id,
        index=index,
        model=step.resolved["model"],
        condition="",
        prompt_id="",
        prompt="",
        metadata=own.metadata,
        scores=Scores(perplexity=None, distinct=distinct(own.text) or 0.0, attributes={}),
    )
