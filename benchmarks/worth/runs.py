"""One run: a dataset for one task, made by the product's own synthesizer."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from random import Random
from typing import Any, cast

import torch

from benchmarks.worth.ablations import VARIANTS
from benchmarks.worth.students import Row
from pplm.jobs.deployment import Deployment
from pplm.jobs.pipeline import Step
from pplm.jobs.products import NewDataset
from pplm.jobs.synthesize.pipeline import SynthesizePipeline
from pplm.library.driver import admit_here, run_here
from pplm.models.base import Backbone
from pplm.models.loading import LoadedBackbones
from pplm.spec.known_models import is_remote
from pplm.spec.resolved import Resolved
from pplm.spec.sample import Sample
from pplm.writers.base import Task, Writer


@dataclass(frozen=True)
class Run:
    model: str
    dtype: str
    variant: str
    rows: int
    examples: int  # real ones, for each label
    task: str
    seed: int
    mask: bool = True
    texts: int = 0  # real ones with no labels, at most

    @property
    def setting(self) -> str:
        examples = f"{self.examples}-examples_{self.texts}-texts{'' if self.mask else '_unmasked'}"
        return f"{self.model.rpartition('/')[2]}_{self.dtype}_{self.variant}_{self.rows}-rows_{examples}"

    @property
    def file(self) -> str:
        return f"{self.setting}_{self.task}_{self.seed}.json"


def real_rows(train: Sequence[Row], each: int, seed: int) -> list[Row]:
    """So many of each label's real training rows."""
    draw, labels = Random(seed), sorted({row["label"] for row in train})
    by_label = ([row for row in train if row["label"] == label] for label in labels)
    chosen = (draw.sample(rows, min(each, len(rows))) for rows in by_label)
    return [{"text": row["text"], "label": row["label"]} for rows in chosen for row in rows]


def make(run: Run, backbones: LoadedBackbones, task: dict[str, Any], train: Sequence[Row]) -> dict[str, Any]:
    """The rows, the examples that it was given, what was dropped, and the times."""
    examples = real_rows(train, run.examples, run.seed)
    asked = {"per_label": run.rows // len(task["labels"]), "examples": examples, "seed": run.seed, "model": run.model}
    texts = Random(run.seed).sample([row["text"] for row in train], min(run.texts, len(train)))
    job = admit_here("synthesize", task | asked | {"mask": run.mask, "texts": texts}, Deployment())

    class Varied(SynthesizePipeline):
        def writer(self, backbone: Backbone[Any] | None, task: Task, resolved: Resolved, step: Step) -> Writer:
            if backbone and (kind := VARIANTS[run.variant]):
                return kind(backbone, task, [each.text for each in self.spec.real_texts()])
            return super().writer(backbone, task, resolved, step)

    if not is_remote(run.model):
        backbones.for_spec(job.new.spec)
    start, processor_start = time.perf_counter(), time.process_time()
    done = run_here(Varied, job, backbones)
    return {
        "seconds": time.perf_counter() - start,
        "processor_seconds": time.process_time() - processor_start,
        "threads": torch.get_num_threads(),
        "removed": cast(NewDataset, done.product).built.report["removed"],
        "examples": examples,
        "rows": list(map(_row, done.samples)),
    }


def _row(sample: Sample) -> Row:
    return {"text": sample.completion, "label": sample.condition, "prompt": sample.prompt, **sample.scores.model_dump()}
