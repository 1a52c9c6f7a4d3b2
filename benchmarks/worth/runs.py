"""One run: a dataset for one task, made by the product's own synthesizer."""

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from random import Random
from typing import Any

import torch

from benchmarks.worth.ablations import VARIANTS
from benchmarks.worth.students import Row
from pplm.jobs.synthesize.pipeline import fits_cache
from pplm.jobs.synthesize.spec import SynthesizeSpec
from pplm.jobs.synthesize.synthesizer import Synthesizer, writer_task
from pplm.labelling.languages import task_language
from pplm.models.base import Backbone
from pplm.spec.sample import Sample
from pplm.writers.local.fitted import FittedWriter
from pplm.writers.local.prompted import PromptedWriter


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
    chosen = (draw.sample([row for row in train if row["label"] == label], each) for label in labels)
    return [{"text": row["text"], "label": row["label"]} for rows in chosen for row in rows]


def make(run: Run, backbone: Backbone[Any], task: dict[str, Any], train: Sequence[Row]) -> dict[str, Any]:
    """The rows, the examples that it was given, what was dropped, and the times."""
    examples = real_rows(train, run.examples, run.seed)
    asked = {"per_label": run.rows // len(task["labels"]), "examples": examples, "seed": run.seed, "model": run.model}
    texts = Random(run.seed).sample([row["text"] for row in train], min(run.texts, len(train)))
    asked |= {"mask": run.mask, "texts": texts}
    spec = SynthesizeSpec.model_validate(task | asked)
    start, processor_start, first = time.perf_counter(), time.process_time(), None
    kind = VARIANTS[run.variant] or (FittedWriter if fits_cache(spec, backbone) else PromptedWriter)
    language = task_language(spec)
    writer = kind(backbone, writer_task(spec, language.code), [each.text for each in spec.real_texts()])
    synthesizer = Synthesizer(writer, spec, language, backbone.device)
    batch_size, rows = synthesizer.plan(lambda: None).batch_size, list[Row]()
    while not synthesizer.is_done:
        chunk = synthesizer.draw(batch_size, lambda: None)
        synthesizer.replay(chunk.record)
        rows += map(_row, chunk.samples)
        first = first or (time.perf_counter() - start if rows else None)
    return {
        "seconds": time.perf_counter() - start,
        "first_rows_seconds": first,
        "processor_seconds": time.process_time() - processor_start,
        "threads": torch.get_num_threads(),
        "drawn": sum(synthesizer.tally().drawn.values()),
        "removed": sum(map(Counter, synthesizer.tally().removed.values()), Counter[str]()),
        "examples": examples,
        "rows": rows,
    }


def _row(sample: Sample) -> Row:
    return {"text": sample.completion, "label": sample.condition, "prompt": sample.prompt, **sample.scores.model_dump()}
