"""Admits a job and drives its pipeline in this process, with everything in memory."""

import warnings
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from hashlib import sha256
from pathlib import Path
from typing import Any, NamedTuple

from pplm.client import paths
from pplm.jobs.admission import admit
from pplm.jobs.deployment import Deployment
from pplm.jobs.kind import Accepted
from pplm.jobs.pipeline import Pipeline, Step
from pplm.jobs.products import Product
from pplm.models.loading import LoadedBackbones
from pplm.spec.files import StoredFile
from pplm.spec.parsing import check_plain
from pplm.spec.sample import Sample

_CALLER = 4  # the frame of whoever called `pplm.generate` or `pplm.synthesize`


class Finished(NamedTuple):
    id: str
    samples: list[Sample]  # in index order
    warnings: list[str]
    product: Product | None


def admit_here(kind: str, spec: Mapping[str, Any], deployment: Deployment) -> Accepted:
    """Admit a spec whose files are named by their paths."""

    def read(path: Path, _: object) -> str:
        deployment.files[file_id := str(len(deployment.files))] = StoredFile(path.name, paths.read_bounded(path))
        return file_id

    check_plain(body := paths.with_uploads({"kind": kind, "spec": spec}, read, Path()))
    return admit(body, deployment)


@dataclass
class _LocalStep(Step):
    """Every step of one job."""

    made: list[Sample] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    records: dict[int, bytes] = field(default_factory=dict)

    def samples(self) -> Iterator[Sample]:
        return iter(sorted(self.made, key=lambda sample: sample.index))

    def checkpoints(self, after: int = -1) -> Iterator[bytes]:
        return (record for number, record in self.records.items() if number > after)

    def warn(self, sentences: Iterable[str]) -> None:
        for sentence in sentences:
            if sentence not in self.warnings:
                self.warnings.append(sentence)
                warnings.warn(sentence, stacklevel=_CALLER)


def run_here(kind: type[Pipeline[Any]], job: Accepted, backbones: LoadedBackbones) -> Finished:
    pipeline = kind(job.new.spec, job.needs.attributes)
    job_id = sha256(job.new.spec.model_dump_json(exclude={"test"}).encode()).hexdigest()[:32]
    step = _LocalStep(job_id, job.needs.resolved, backbones)
    step.warn(job.needs.warnings)
    plan = pipeline.plan(step)
    step.resolved, chunks = step.resolved | plan.resolved, deque(plan.chunks)
    step.warn(plan.warnings)
    while chunks:
        step.number += 1
        output = pipeline.run(chunks.popleft(), step)
        step.made += output.samples
        step.warn(output.warnings)
        if output.checkpoint is not None:
            step.records[step.number] = output.checkpoint
        if output.has_next:
            chunks.append([])
    result = pipeline.finish(step)
    step.warn(result.warnings)
    return Finished(job_id, list(step.samples()), step.warnings, result.product)
