"""How many rows to decode together, and which."""

import math
from collections.abc import Callable, Iterator
from typing import Any

from pplm.backbones.base import Backbone
from pplm.backbones.memory import is_out_of_memory, total_memory
from pplm.engine.outputs import SequenceOutput
from pplm.errors import PplmError
from pplm.steering.sequence import Sequence

Ranges = list[tuple[int, int]]  # of sample indexes, each [start, stop)

_USUAL_ROWS = {"cuda": 512, "mps": 64, "cpu": 64}
# The rest is for the system, other workers and the prefill.
_MEMORY_SHARE = {"cuda": 0.6, "mps": 0.3, "cpu": 0.3}
_VOCABULARY_TENSORS = 12
# A plan is stored in one transaction, so a job that would have more chunks gets chunks of several batches.
MAX_CHUNKS = 100_000


def usual_rows(backbone: Backbone[Any]) -> int:
    return _USUAL_ROWS[backbone.device.type]


def rows_that_fit(backbone: Backbone[Any], tokens: int, *, takes_gradients: bool = True, extra_tokens: int = 0) -> int:
    """The largest batch of texts this long. It goes by total and not free memory, so that a retry gets the same."""
    # Gradients add transposed weights, a perturbed cache, and a copy of the plain one for a head's look-ahead.
    weights, caches = (3, 3) if takes_gradients else (2, 1)
    room = (total_memory(backbone.device) - weights * backbone.weight_bytes) * _MEMORY_SHARE[backbone.device.type]
    cached = caches * tokens + extra_tokens
    row = cached * backbone.cache_bytes_per_token + _VOCABULARY_TENSORS * 4 * backbone.vocabulary_size
    return max(1, int(room // row))


def fitted_size(asked: int | None, usual: int, fitting: int) -> tuple[int, list[str]]:
    """The batch size to use, and a warning if it is less than the one asked for."""
    size = min(asked or usual, fitting)
    too_large = f"batch_size {asked} does not fit this device's memory; {size} is used."
    return size, [too_large] if asked and size < asked else []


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


class Batches:
    """Decodes one chunk's rows. Out of memory halves the batch until the chunk ends; the next one starts afresh."""

    def __init__(self, decode: Callable[[list[Sequence]], list[SequenceOutput]], size: int) -> None:
        self._decode, self._size = decode, size
        self.warnings: list[str] = []

    def decode(self, rows: list[Sequence]) -> list[SequenceOutput]:
        texts: list[SequenceOutput] = []
        while batch := rows[len(texts) : len(texts) + self._size]:
            try:
                texts += self._decode(batch)
            except (MemoryError, RuntimeError) as error:
                if not is_out_of_memory(error):
                    raise
                if len(batch) == 1:
                    raise PplmError(
                        "The device ran out of memory with a batch of one text. Free some of it, or use shorter "
                        "prompts, a lower max_new_tokens, a smaller model or a 16-bit PPLM_DTYPE.",
                        "out_of_memory",
                    ) from error
                self._size = math.ceil(len(batch) / 2)
                self.warnings = [
                    f"Memory ran out, so some samples were made in batches of {self._size} and a repeat may differ. "
                    "A lower batch_size avoids that."
                ]
        return texts
