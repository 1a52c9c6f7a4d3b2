"""Trains each model once into a folder, and runs jobs on it without a service."""

import json
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch

from benchmarks.data import read_rows
from pplm.catalog.resolve import GivenAttributes, resolve
from pplm.catalog.trained import TrainedModel
from pplm.jobs.generate.generation import Generation
from pplm.jobs.train_generator.spec import TrainingSpec
from pplm.jobs.train_generator.trainer import Run
from pplm.models.base import Backbone
from pplm.models.loading import trained_backbone
from pplm.spec.generation.generate import GenerateSpec

_QUICK_ROWS = 12
_REVISION = "0" * 40
Record = dict[str, Any]


class Figure(NamedTuple):
    name: str
    value: float
    least: float | None = None  # its target

    @property
    def is_missed(self) -> bool:
        return self.least is not None and self.value < self.least

    def __str__(self) -> str:
        verdict = "" if self.least is None else f" ({'MISSED' if self.is_missed else 'met'}: at least {self.least:.4g})"
        return f"{self.name}: {self.value:.4g}{verdict}"


class Bench:
    def __init__(self, data: Path, folder: Path, device: torch.device, quick: bool = False) -> None:
        self.data, self.folder, self.device, self.quick = data, folder, device, quick
        folder.mkdir(parents=True, exist_ok=True)

    def rows(self, name: str, split: str) -> list[Record]:
        """A quick run takes a few from all over the file."""
        found = read_rows(self.data, f"{name}.jsonl", split)
        return found[:: len(found) // _QUICK_ROWS] if self.quick else found

    def steps(self, wanted: int | None) -> int | None:
        return 2 if self.quick else wanted

    def train(self, name: str, new_spec: Callable[[], TrainingSpec]) -> Record:
        """The job's result, with its warnings, curve and minutes."""
        record = self.folder / f"{name}.json"
        if not record.exists():
            start, processor_start = time.perf_counter(), time.process_time()
            run = Run.begin(new_spec(), self.device)
            while run.step < run.spec.steps:
                run.advance(60)
                print(f"{name}: step {run.step} of {run.spec.steps}", *run.curve[-1:], file=sys.stderr)
            result, warnings = run.report()
            (self.folder / f"{name}.safetensors").write_bytes(run.network.to_bytes())
            about: Record = {
                "minutes": round((time.perf_counter() - start) / 60, 1),
                "processor_minutes": round((time.process_time() - processor_start) / 60, 1),
                "threads": torch.get_num_threads(),
            }
            about |= {"warnings": run.objective.warnings + warnings, "curve": run.curve}
            record.write_text(json.dumps(result | about))
        trained: Record = json.loads(record.read_bytes())
        return trained

    def backbone(self, name: str) -> Backbone[Any]:
        return trained_backbone((self.folder / f"{name}.safetensors").read_bytes(), name, _REVISION, self.device)


def completions(backbone: Any, prompts: Sequence[Any], **fields: Any) -> list[str]:
    """Of a `generate` job with these fields, in index order."""
    name = backbone.provenance.model
    spec = GenerateSpec.model_validate(
        {"model": name, "prompts": list(prompts), "conditions": [{"name": "plain"}], "seed": 0} | fields
    )
    facts = TrainedModel(name, 1, _REVISION, **backbone.network.facts())
    generation = Generation(backbone, spec, resolve(spec, GivenAttributes([]), [], [facts]))
    plan = generation.plan()
    samples = [sample for chunk in plan.chunks for sample in generation.run(chunk, plan.batch_size).samples]
    return [sample.completion for sample in sorted(samples, key=lambda sample: sample.index)]
