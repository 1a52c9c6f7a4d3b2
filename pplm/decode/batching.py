"""How many rows to decode together, and which."""

import math
from collections.abc import Iterator
from typing import Any

from pplm.models.base import Backbone
from pplm.models.graphs.static import static_slots
from pplm.models.memory import resident_bytes, total_memory

Ranges = list[tuple[int, int]]  # of sample indexes, each [start, stop)

_USUAL_ROWS = {"cuda": 512, "mps": 64, "cpu": 64}
# The rest is for the system, other workers and the prefill.
_MEMORY_SHARE = {"cuda": 0.85, "mps": 0.3, "cpu": 0.3}
_VOCABULARY_TENSORS = 12
_JOINING_SHARE = 1 / 16  # of the rows that fit, since those that join are read beside a full batch
# A plan is stored in one transaction, so a job that would have more chunks gets chunks of several batches.
MAX_CHUNKS = 100_000
_MOST_BATCHES_A_CHUNK = 4  # since other jobs wait for a chunk's end, and a retry starts it again


def usual_rows(backbone: Backbone[Any]) -> int:
    # An int8 step of 64 rows still spends a third of its time on reading the weights.
    return _USUAL_ROWS[backbone.device.type] * (
        2 if backbone.device.type == "cpu" and backbone.provenance.dtype == "int8" else 1
    )


def rows_that_fit(backbone: Backbone[Any], tokens: int, copies: float = 0, extra_tokens: int = 0) -> int:
    """The largest batch of texts this long. It goes by total and not free memory, so that a retry gets the same.

    copies: of each row's cache in float32, that steering makes. extra_tokens: that attributes cache for each row.
    """
    copies = max(copies, backbone.provenance.general_backbone)  # whose own cache is copied as it grows
    # A method that copies whole caches also needs the output layer and the embeddings for its gradient.
    held = resident_bytes(backbone, copies > 0) + (copies > 1) * 6 * backbone.vocabulary_size * backbone.hidden_size
    room = (total_memory(backbone.device) - held) * _MEMORY_SHARE[backbone.device.type]
    return max(1, int(room // row_bytes(backbone, tokens, copies, extra_tokens)))


def row_bytes(backbone: Backbone[Any], tokens: int, copies: float = 0, extra_tokens: int = 0) -> float:
    cached = static_slots(tokens) * (1 + copies * 4 / backbone.cache_dtype.itemsize) + 2 * extra_tokens
    return cached * backbone.cache_bytes_per_token + _VOCABULARY_TENSORS * 4 * backbone.vocabulary_size


def rows_that_can_join(backbone: Backbone[Any], tokens: int) -> float:
    """The most texts this long to let into a running batch at once. Only a GPU's batch fills its memory."""
    return math.ceil(rows_that_fit(backbone, tokens) * _JOINING_SHARE) if backbone.device.type == "cuda" else math.inf


def fitted_size(asked: int | None, usual: int, fitting: int) -> tuple[int, list[str]]:
    """The batch size to use, and a warning if it is less than the one asked for."""
    size = min(asked or usual, fitting)
    too_large = f"batch_size {asked} does not fit this device's memory; {size} is used."
    return size, [too_large] if asked and size < asked else []


def chunk_size(samples: int, in_a_batch: int, can_refill: bool) -> int:
    """The most samples in a chunk. Refilling gains with a chunk's batches, and sharing among workers with a job's."""
    return in_a_batch * (min(_MOST_BATCHES_A_CHUNK, math.ceil(math.sqrt(samples / in_a_batch))) if can_refill else 1)


def cut(ranges: Ranges, most: int) -> Iterator[Ranges]:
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
