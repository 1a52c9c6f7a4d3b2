"""Admits a job and drives its pipeline in this process, with everything in memory."""

import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from hashlib import sha256
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from pplm.client import paths
from pplm.jobs.admission import admit
from pplm.jobs.deployment import Deployment
from pplm.jobs.kind import Accepted
from pplm.jobs.pipeline import Pipeline, Result, Step
from pplm.jobs.products import Product
from pplm.models.loading import LoadedBackbones
from pplm.spec.files import StoredFile
from pplm.spec.parsing import check_plain
from pplm.spec.sample import Sample
from pplm.writers.remote.server import RemoteServer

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
    stored: bytes | None = None  # its state

    def samples(self) -> Iterator[Sample]:
        return iter(sorted(self.made, key=lambda sample: sample.index))

    def checkpoints(self, after: int = -1) -> Iterator[bytes]:
        return (record for number, record in self.records.items() if number > after)

    def checkpoint(self, number: int) -> bytes | None:
        return self.records.get(number)

    def save_checkpoint(self, number: int, content: bytes) -> None:
        self.records[number] = content

    def state(self) -> bytes | None:
        return self.stored

    def remote_server(self) -> RemoteServer:
        from pplm.settings import Settings  # which a local model does without

        return RemoteServer.of(Settings.from_environment())

    def warn(self, sentences: Iterable[str]) -> None:
        for sentence in sentences:
            if sentence not in self.warnings:
                self.warnings.append(sentence)
                warnings.warn(sentence, stacklevel=_CALLER)


def run_here(kind: Callable[..., Pipeline[Any]], job: Accepted, backbones: LoadedBackbones) -> Finished:
    pipeline = kind(job.new.spec, job.needs.attributes)
    job_id = sha256(job.new.spec.model_dump_json(exclude={"test"}).encode()).hexdigest()[:32]
    step = _LocalStep(job_id, job.needs.resolved, backbones)
    step.warn(job.needs.warnings)
    plan = pipeline.plan(step)
    step.resolved, numbers = step.resolved | plan.resolved, count(1)
    step.warn(plan.warnings)
    chunks = deque((next(numbers), each) for each in plan.chunks)
    while True:
        step.number, chunk = chunks.popleft() if chunks else (next(numbers), None)
        made = pipeline.finish(step) if chunk is None else pipeline.run(chunk, step)
        step.warn(made.warnings)
        if isinstance(made, Result):
            return Finished(job_id, list(step.samples()), step.warnings, made.product)
        step.made += made.samples
        step.stored = step.stored if made.state is None else made.state
        if made.checkpoint is not None:
            step.save_checkpoint(step.number, made.checkpoint)
        chunks += [(next(numbers), each) for each in made.chunks]
