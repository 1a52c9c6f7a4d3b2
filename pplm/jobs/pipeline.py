"""How every job is run: `plan`, then `run` for each chunk, then `finish`.

A pipeline only computes. Whoever drives it, a worker or `pplm.library`, hands it a `Step` and keeps what it returns.
"""

import platform
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, TypeVar

import torch
import transformers

from pplm.catalog.resolve import Pinned
from pplm.decode.batching import Ranges
from pplm.jobs.deployment import Deployment
from pplm.jobs.kind import Accepted
from pplm.jobs.products import Product
from pplm.models.base import Backbone
from pplm.models.devices import device_name
from pplm.models.loading import LoadedBackbones
from pplm.spec.resolved import Resolved
from pplm.spec.sample import Sample
from pplm.version import __version__
from pplm.writers.remote.server import RemoteServer

SpecT = TypeVar("SpecT")


@dataclass(frozen=True)
class Plan:
    resolved: Resolved = field(default_factory=Resolved)  # what it pins for all later steps
    chunks: Sequence[Ranges] = ()  # which may run in any order, on any worker
    warnings: Sequence[str] = ()
    state: bytes | None = None  # a file of any size that the chunks start from


@dataclass(frozen=True)
class Output:
    """What one chunk has made. It is stored whole or not at all."""

    samples: Sequence[Sample] = ()
    warnings: Sequence[str] = ()
    checkpoint: bytes | None = None  # a small record for later steps to read
    state: bytes | None = None  # in place of the job's
    units: int = 0  # of progress, other than samples
    chunks: Sequence[Ranges] = ()  # more of them, which get the next numbers
    calls_finish: bool = False  # even if other chunks are not done, unless it is due already


@dataclass(frozen=True)
class Result:
    values: Mapping[str, Any] = field(default_factory=dict)  # the job's `result`
    warnings: Sequence[str] = ()
    product: Product | None = None


@dataclass
class Postponed(Exception):
    """The step is to go back in the queue, and run again once the jobs that it reads have ended."""

    top_ups: Sequence[Accepted] = ()  # more jobs for it to read
    model: str | None = None  # that the worker which takes it must serve


@dataclass
class Step(ABC):
    """One call of a pipeline: where it runs, and what the job's earlier steps have left."""

    job_id: str
    resolved: Resolved
    backbones: LoadedBackbones
    number: int = 0  # 0 for the plan, then each chunk's
    in_batch: bool = False  # of the OpenAI endpoint, so that a prompt which the model cannot take fails alone

    def backbone(self) -> Backbone[Any]:
        """The model that the plan pinned. Raises if its files have changed."""
        return self.backbones.pinned(self.resolved)

    @abstractmethod
    def samples(self) -> Iterator[Sample]:
        """The job's, in index order."""

    @abstractmethod
    def checkpoints(self, after: int = -1) -> Iterator[bytes]:
        """Those with a higher number, in order."""

    @abstractmethod
    def checkpoint(self, number: int) -> bytes | None: ...

    @abstractmethod
    def save_checkpoint(self, number: int, content: bytes) -> None:
        """Keep a part of this step's work at once. `checkpoints` leaves out those with a negative number."""

    @abstractmethod
    def state(self) -> bytes | None: ...

    @abstractmethod
    def remote_server(self) -> RemoteServer: ...

    @property
    def deployment(self) -> Deployment:
        return Deployment()

    # Only a worker has anything to do for the rest.

    def raise_if_cancelled(self) -> None:
        """To be called often. Within it, a worker may run other jobs' steps."""
        return

    def is_awaited(self) -> bool:
        """Whether a more urgent job waits for this step to end."""
        return False

    def others_could_run(self, model: str | None) -> bool:
        """Whether another worker is left to take this step with that model, should this one decline it."""
        return False

    def show_samples(self, samples: Sequence[Sample]) -> None:
        """Let users read these before their chunk ends, and keep them if the job is cancelled."""
        return

    def show_progress(self, done: int, curve: Sequence[Mapping[str, float]], seconds_left: float) -> None:
        return

    def refuse_lines(self, messages: Mapping[int, str], total: int) -> None:
        """Record why a batch's lines are left out. total: the samples of the others."""
        return


class Pipeline(ABC, Generic[SpecT]):
    """One job's work. Any step may fall to a new instance, so what it keeps between them can only be a cache."""

    # Those whose step cannot be cut up. A worker pauses such a step to serve other jobs.
    long_phases: ClassVar[Collection[str]] = ()

    def __init__(self, spec: SpecT, attributes: Mapping[str, Pinned]) -> None:
        self.spec, self.attributes = spec, attributes

    def plan(self, step: Step) -> Plan:
        """Refuse what the model cannot do, pin whatever decides the output, and cut the work into chunks."""
        return Plan()

    def run(self, chunk: Ranges, step: Step) -> Output:
        raise NotImplementedError

    @abstractmethod
    def finish(self, step: Step) -> Result | Output:
        """Runs once no chunk is left. If it gives an output, it runs again after that output's chunks."""

    def memory_bytes(self) -> float:
        """Roughly what it holds between steps."""
        return 2**27


def provenance(backbone: Backbone[Any]) -> Resolved:
    """What a plan pins of the model that it has loaded, and of the machine."""
    return backbone.provenance.resolved() | environment(backbone.device)


def environment(device: torch.device) -> Resolved:
    """What can change the rounding, and is not the same on every worker that may take the job."""
    versions = {"pplm": __version__, "torch": str(torch.__version__), "transformers": transformers.__version__}
    return {
        "device_name": device_name(device),
        "threads": torch.get_num_threads(),
        "versions": {**versions, "python": platform.python_version()},
    }
