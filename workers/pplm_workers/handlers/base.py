"""What the handlers of all kinds of job share."""

import platform
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
import transformers

import pplm
from pplm.backbones.base import Backbone
from pplm.backbones.devices import device_name
from pplm.engine.loading import LoadedBackbones
from pplm.store.queue.leases import Lease

JOBS_KEPT = 8  # whose inputs stay parsed from one chunk to the next
# The transaction that completes a step, apart from the work so that it can be tried again.
Commit = Callable[[], None]


@contextmanager
def pinned_backbone(backbones: LoadedBackbones, lease: Lease) -> Iterator[Backbone[Any]]:
    """The one that Prepare pinned. Raises if its files have changed, before or during the work."""
    pinned = lease.resolved["model"], lease.resolved["model_revision"], lease.resolved["dtype"]
    yield backbones.get(*pinned)
    backbones.get(*pinned)


def environment(device: torch.device) -> dict[str, Any]:
    """What can change the rounding, and is not the same on every worker that may take the job."""
    versions = {"pplm": pplm.__version__, "torch": str(torch.__version__), "transformers": transformers.__version__}
    return {
        "device_name": device_name(device),
        "threads": torch.get_num_threads(),
        "versions": {**versions, "python": platform.python_version()},
    }
