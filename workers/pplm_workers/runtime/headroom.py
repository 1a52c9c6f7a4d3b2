"""Noticing that a step which holds a whole dataset is running out of memory, while it can still say so."""

import gc
import math
import resource
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from pplm.errors import MEMORY_REMEDY, WorkerFault
from pplm.models.devices import container_limit
from pplm.models.memory import is_out_of_memory

Result = TypeVar("Result")
# At the limit itself, the kernel kills the process, or native code aborts it.
_RESERVE_BYTES = 64 * 2**20
_SECONDS_BETWEEN_LOOKS = 0.1
_STATM = Path("/proc/self/statm")


def within_memory(step: Callable[[Callable[[], None]], Result], raise_if_cancelled: Callable[[], None]) -> Result:
    """Run a step with a `raise_if_cancelled` that also watches the memory."""
    due = time.monotonic() + _SECONDS_BETWEEN_LOOKS

    def watching() -> None:
        nonlocal due
        raise_if_cancelled()
        if (now := time.monotonic()) >= due:
            due = now + _SECONDS_BETWEEN_LOOKS
            if headroom() < _RESERVE_BYTES:
                raise MemoryError

    try:
        return step(watching)
    except (MemoryError, OSError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
    gc.collect()  # outside `except`, whose traceback holds all that the step held
    raise WorkerFault(f"The worker ran out of memory in making the dataset. {MEMORY_REMEDY}", "out_of_memory")


def headroom() -> float:
    """The bytes that this process may still take under its own limits and its container's. Only Linux tells."""
    if not _STATM.exists():
        return math.inf
    size, resident, shared, _, _, data, _ = (
        int(pages) * resource.getpagesize() for pages in _STATM.read_text().split()
    )
    own = (
        (resource.getrlimit(limit)[0], used)
        for limit, used in ((resource.RLIMIT_AS, size), (resource.RLIMIT_DATA, data))
    )
    left = [most - used for most, used in own if most != resource.RLIM_INFINITY]
    return min([container_limit("memory.max") - (resident - shared), *left])
