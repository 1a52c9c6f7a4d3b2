"""The plan chooses an encoder for the texts' language, each chunk embeds some texts, and `finish` labels them all."""

from collections import Counter
from random import Random
from typing import Any

import numpy as np

from pplm.datasets.building import Built, add_worth
from pplm.datasets.classifier import pack_embeddings, unpack_embeddings
from pplm.datasets.pool import Candidate
from pplm.datasets.report import make_report
from pplm.datasets.splits import split, split_warnings
from pplm.decode.batching import Ranges, cut
from pplm.jobs.label.labelling import label_rows
from pplm.jobs.label.spec import LabelSpec
from pplm.jobs.pipeline import Output, Pipeline, Plan, Result, Step, environment
from pplm.jobs.products import NewDataset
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
        self._encoder = Encoder(language.encoder, None, device)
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
        embeddings = np.concatenate([unpack_embeddings(each) for each in step.checkpoints()])
        rows = [_row(each, at, step) for at, each in enumerate(spec.texts) if each.text.strip()]
        task, own = spec.model_dump(exclude={"texts", "examples", "test"}), embeddings[[row.index for row in rows]]
        labelling, warnings = label_rows(rows, own, task, spec.examples, encoder, step.raise_if_cancelled)

        candidates = [Candidate(row.label, 0, dedup_key(row.text), row.text, row.model_dump_json()) for row in rows]
        splits = split(spec.splits, "prompt", candidates, Random(spec.seed))  # so that repeats share a split
        removed: dict[Any, Counter[str]] = {label: Counter() for label in spec.meanings()}
        removed[None] = Counter(empty=len(spec.texts) - len(rows))
        report = make_report(candidates, splits, removed, ["empty"], {}, step.raise_if_cancelled)
        built = Built(splits, report | {"labelling": labelling}, warnings, candidates)
        built.warnings.extend(split_warnings(spec.splits, "sample", splits))
        if spec.test:
            shuffled = Random(spec.seed).sample(candidates, len(candidates))
            add_worth(built, shuffled, spec.meanings(), spec.examples, spec.test, step.raise_if_cancelled)
        about = built.about(spec, {step.job_id: step.resolved})
        return Result({}, built.warnings, NewDataset(built, about, pack_embeddings(embeddings)))

    def memory_bytes(self) -> float:
        return 2**29 + 1_000 * len(self.spec.texts)

    def _loaded(self, step: Step) -> Encoder:
        pinned = step.resolved["model"], step.resolved["model_revision"]
        self._encoder = self._encoder or Encoder(*pinned, step.backbones.device)
        return self._encoder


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
