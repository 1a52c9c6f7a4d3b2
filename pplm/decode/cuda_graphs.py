"""Each device's step policy, and repeating a token step as a CUDA graph."""

import logging
from collections.abc import Callable, Hashable
from functools import cache
from typing import Any
from weakref import WeakKeyDictionary

import torch

from pplm.models.base import Backbone
from pplm.models.memory import is_out_of_memory
from pplm.steering.policy import Step, StepPolicy

log = logging.getLogger(__name__)
# A failed capture costs time and memory, and would fail again for the model's next batch.
_failed_captures: WeakKeyDictionary[Backbone[Any], set[Hashable]] = WeakKeyDictionary()


@cache
def choose_policy(device: torch.device, cuda_graphs: bool = False) -> StepPolicy:
    if device.type == "cpu":
        return StepPolicy()
    if cuda_graphs and device.type == "cuda":
        return recorded_policy(lambda step: _cuda_graph(step, device))
    return StepPolicy(may_wait=False, leaving_share=1 / 8)


def recorded_policy(capture: Callable[[Step], Step]) -> StepPolicy:
    """A policy under which shapes change seldom, since each change costs a new capture."""
    return StepPolicy(may_wait=False, leaving_share=1 / 2, slot_multiple=64, capture=capture)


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


class GraphRunner:
    """Runs a step as it is the first time that it has some shapes, which warms it up, and as a recording after that."""

    def __init__(self, backbone: Backbone[Any], policy: StepPolicy) -> None:
        self._failed = _failed_captures.setdefault(backbone, set())
        self._capture = None if policy.capture in self._failed else policy.capture
        self._shapes: Hashable = None
        self._recording: Step | None = None

    def run(self, step: Step, shapes: Hashable) -> None:
        if shapes != self._shapes:
            self._shapes, self._recording = shapes, None
        elif self._capture and not self._recording:
            try:
                self._recording = self._capture(step)
            except RuntimeError as error:
                if is_out_of_memory(error):
                    raise
                log.warning("This model runs without CUDA graphs, since a step could not be captured: %s", error)
                self._failed.add(self._capture)
                self._capture = None
        (self._recording or step)()
