"""How a device runs token steps: when rows leave, and whether a step is repeated as a CUDA graph.

A step changes tensors in place and reads none of them on the host. Shapes change only between steps.
"""

import logging
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cache

import torch

Step = Callable[[], None]
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Pace:
    may_wait: bool = True  # whether a step may read a result, to skip work that no row needs
    leaving_share: float = 0  # of the rows, that must be done before they leave
    slot_multiple: int = 1  # attention's reach grows by this many slots at a time
    capture: Callable[[Step], Step] | None = None  # records a step without running it

    def is_worth_dropping(self, staying: int, rows: int) -> bool:
        return staying < rows and rows - staying >= self.leaving_share * rows

    def slots(self, tokens: int) -> int:
        return tokens + -tokens % self.slot_multiple


def choose_pace(device: torch.device, cuda_graphs: bool = False) -> Pace:
    if device.type == "cpu":
        return Pace()
    if cuda_graphs and device.type == "cuda":
        return recorded_pace(lambda step: _cuda_graph(step, device))
    return Pace(may_wait=False, leaving_share=1 / 8)


def recorded_pace(capture: Callable[[Step], Step]) -> Pace:
    """Shapes change seldom, since each change costs a new capture."""
    return Pace(may_wait=False, leaving_share=1 / 2, slot_multiple=64, capture=capture)


def _cuda_graph(step: Step, device: torch.device) -> Step:
    graph = torch.cuda.CUDAGraph()
    # The outer context puts the stream back, which the inner one leaves undone when a capture fails.
    with (
        torch.cuda.device(device),
        torch.cuda.stream(torch.cuda.current_stream()),
        torch.cuda.graph(graph, stream=_capture_stream(device), capture_error_mode="thread_local"),
    ):
        step()
    return graph.replay


@cache
def _capture_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


class Repeater:
    """Runs a step as it is the first time that it has some shapes, which warms it up, and as a recording after that."""

    def __init__(self, pace: Pace) -> None:
        self._capture = pace.capture
        self._shapes: Hashable = None
        self._recording: Step | None = None

    def run(self, step: Step, shapes: Hashable) -> None:
        if shapes != self._shapes:
            self._shapes, self._recording = shapes, None
        elif self._capture and not self._recording:
            try:
                self._recording = self._capture(step)
            except RuntimeError as error:
                log.warning("This batch runs without CUDA graphs, since its step could not be captured: %s", error)
                self._capture = None
        (self._recording or step)()
