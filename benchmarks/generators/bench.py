"""Trains each model once into a folder, and runs jobs on it without a service."""

import json
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import torch

import pplm
from benchmarks.data import read_rows
from pplm.catalog.trained import FILE_NAME
from pplm.jobs.train_generator.spec import TrainingSpec
from pplm.jobs.train_generator.trainer import Run

Record = dict[str, Any]


class Figure(NamedTuple):
    name: str
    value: float

    def __str__(self) -> str:
        return f"{self.name}: {self.value:.4g}"


@dataclass(frozen=True)
class Bench:
    data: Path
    folder: Path
    device: torch.device

    def rows(self, name: str, split: str) -> list[Record]:
        return read_rows(self.data, f"{name}.jsonl", split)

    def file(self, model: str) -> Path:
        return self.folder / model / FILE_NAME

    def save(self, run: Run) -> None:
        self.file(run.spec.name).parent.mkdir(parents=True, exist_ok=True)
        self.file(run.spec.name).write_bytes(run.network.to_bytes())

    def train(self, spec: TrainingSpec) -> Record:
        """The job's result, with its warnings, curve and minutes."""
        record = self.folder / f"{spec.name}.json"
        if not record.exists():
            start, processor_start = time.perf_counter(), time.process_time()
            run = Run.begin(spec, self.device)
            while run.step < spec.steps:
                run.advance(60)
                print(f"{spec.name}: step {run.step} of {spec.steps}", *run.curve[-1:], file=sys.stderr)
            result, warnings = run.report()
            self.save(run)
            result |= {
                "minutes": round((time.perf_counter() - start) / 60, 1),
                "processor_minutes": round((time.process_time() - processor_start) / 60, 1),
                "threads": torch.get_num_threads(),
                "warnings": run.objective.warnings + warnings,
                "curve": run.curve,
            }
            record.write_text(json.dumps(result))
        trained: Record = json.loads(record.read_bytes())
        return trained

    def write(self, model: str, prompts: Sequence[Any], **fields: Any) -> list[str]:
        """The completions of a `generate` job with these fields, in index order."""
        spec = {"model": str(self.folder / model), "prompts": list(prompts), "conditions": [{"name": "plain"}]}
        return [each.completion for each in pplm.generate(spec | {"seed": 0} | fields, device=str(self.device))]
