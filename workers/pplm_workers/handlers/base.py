"""What a worker asks of the handler of a kind of job, and what all handlers share."""

import platform
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, ClassVar

import torch
import transformers

import pplm
from pplm.jobs.registry import kind_of, spec_type
from pplm.models.base import Backbone
from pplm.models.devices import device_name
from pplm.models.loading import LoadedBackbones
from pplm.settings import Settings
from pplm.spec.resolved import Resolved
from pplm.store.database import Database
from pplm.store.queue import jobs
from pplm.store.queue.leases import Lease

JOBS_KEPT = 8  # whose inputs stay parsed from one chunk to the next
# The transaction that completes a step, apart from the work so that it can be tried again.
Commit = Callable[[], None]


class Handler(ABC):
    """Does the steps of one kind of job. Each calls `check` often, which raises once the work should stop.

    Prepare plans the chunks, each chunk is a `work` step, and Finish ends the job. A job of one step ends in Prepare.
    """

    # Phases whose step cannot be cut up or resumed. Within their `check`, the worker serves other jobs that wait.
    long_phases: ClassVar[Collection[str]] = ()

    def __init__(self, database: Database, backbones: LoadedBackbones, settings: Settings) -> None:
        self._database, self._backbones, self._settings = database, backbones, settings
        self._parsed = lru_cache(JOBS_KEPT)(self._parse)

    @abstractmethod
    def prepare(self, lease: Lease, raise_if_cancelled: Callable[[], None]) -> Commit: ...

    def work(self, lease: Lease, raise_if_cancelled: Callable[[], None]) -> Commit:
        raise NotImplementedError

    def finish(self, lease: Lease, raise_if_cancelled: Callable[[], None]) -> Commit:
        raise NotImplementedError

    def release(self) -> None:  # noqa: B027
        """Free whatever large thing it keeps between steps. The worker is turning to another kind."""

    def _spec(self, lease: Lease) -> Any:
        return self._parsed(lease.job_id, lease.kind)

    def _parse(self, job_id: str, kind: str) -> Any:
        return spec_type(kind_of(kind)).model_validate(jobs.get_spec(self._database, job_id))


@contextmanager
def pinned_backbone(backbones: LoadedBackbones, lease: Lease) -> Iterator[Backbone[Any]]:
    """The backbone that Prepare pinned. Raises if its files have changed, before or during the work."""
    yield backbones.pinned(lease.resolved)
    backbones.pinned(lease.resolved)


def provenance(backbone: Backbone[Any]) -> Resolved:
    """What Prepare pins of the model that it has loaded, and of the worker."""
    return backbone.provenance.resolved() | environment(backbone.device)


def drift_warnings(pinned: Resolved, own: Resolved) -> list[str]:
    """A sentence for each way in which this worker's environment is not the one that Prepare pinned."""
    return [
        f"Some samples were made with {name} {value}, not {pinned.get(name)}, so a repeat may differ."
        for name, value in own.items()
        if value != pinned.get(name, value)
    ]


def environment(device: torch.device) -> Resolved:
    """What can change the rounding, and is not the same on every worker that may take the job."""
    versions = {"pplm": pplm.__version__, "torch": str(torch.__version__), "transformers": transformers.__version__}
    return {
        "device_name": device_name(device),
        "threads": torch.get_num_threads(),
        "versions": {**versions, "python": platform.python_version()},
    }
