"""Records work on a GPU as a CUDA graph, which repeats it on the same memory with none of its Python."""

from collections.abc import Callable
from functools import cache
from typing import TypeVar

import torch

Result = TypeVar("Result")


class CudaGraphs:
    """Graphs that share their working memory, so that one's result lasts only until another runs."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._graphs: list[torch.cuda.CUDAGraph] = []

    def capture(self, work: Callable[[], Result]) -> Callable[[], Result]:
        """`work` must have run before, and must read no tensor on the host."""
        graph, pool = torch.cuda.CUDAGraph(), self._graphs[0].pool() if self._graphs else None
        # The outer context puts the stream back, which the inner one leaves undone when a capture fails.
        with (
            torch.cuda.device(self._device),
            torch.cuda.stream(torch.cuda.current_stream()),
            torch.cuda.graph(graph, pool, _stream(self._device), capture_error_mode="thread_local"),
        ):
            result = work()
        self._graphs.append(graph)

        def replay() -> Result:
            graph.replay()
            return result

        return replay


@cache
def _stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)
