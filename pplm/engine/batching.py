"""How many rows to decode together, and which."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from pplm.backbones.devices import total_memory
from pplm.backbones.protocol import Backbone

Ranges = list[tuple[int, int]]  # of sample indexes, each [start, stop)

_USUAL_ROWS = {"cuda": 512, "mps": 64, "cpu": 64}
# The rest is for the system, other workers and the copies made when rows are dropped.
_MEMORY_SHARE = {"cuda": 0.6, "mps": 0.3, "cpu": 0.3}
_VOCABULARY_TENSORS = 12
# A plan is stored in one transaction, so a job that would have more chunks gets chunks of several batches.
MAX_CHUNKS = 100_000


def usual_rows(backbone: Backbone[Any]) -> int:
    return _USUAL_ROWS[backbone.device.type]


def rows_that_fit(backbone: Backbone[Any], tokens: int) -> int:
    """From the device's total memory, the model and the longest text, so that a retry runs the same rows."""
    room = (total_memory(backbone.device) - 3 * backbone.weight_bytes) * _MEMORY_SHARE[backbone.device.type]
    # The plain cache, the perturbed one, and a copy of the plain one for a head's look-ahead.
    row = 3 * tokens * backbone.cache_bytes_per_token + _VOCABULARY_TENSORS * 4 * backbone.vocabulary_size
    return max(1, int(room // row))


def cut(ranges: Sequence[tuple[int, int]], most: int) -> Iterator[Ranges]:
    """The ranges, in order, as the fewest chunks of at most `most` samples, all about the same size."""
    total = sum(stop - start for start, stop in ranges)
    most *= math.ceil(total / most / MAX_CHUNKS)
    size = math.ceil(total / math.ceil(total / most))
    chunk: Ranges = []
    room = size
    for start, stop in ranges:
        while start < stop:
            taken = min(room, stop - start)
            chunk.append((start, start + taken))
            start, room = start + taken, room - taken
            if not room:
                yield chunk
                chunk, room = [], size
    if chunk:
        yield chunk
