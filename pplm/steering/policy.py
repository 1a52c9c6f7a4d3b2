"""How a device runs token steps: whether a step may wait for a result, and when finished sequences leave.

So that a CUDA graph can repeat it, a step changes tensors in place and reads none of them on the host. Shapes change
only between steps.
"""

from collections.abc import Callable
from dataclasses import dataclass

Step = Callable[[], None]


@dataclass(frozen=True)
class StepPolicy:
    """The defaults are a CPU's."""

    may_wait: bool = True  # whether a step may read a result, to skip work that no sequence needs
    leaving_share: float = 0  # of the sequences, that must be done before they leave
    slot_multiple: int = 1  # attention's reach grows by this many slots at a time
    capture: Callable[[Step], Step] | None = None  # records a step without running it

    def is_worth_dropping(self, staying: int, rows: int) -> bool:
        return staying < rows and rows - staying >= self.leaving_share * rows

    def slots(self, tokens: int) -> int:
        return tokens + -tokens % self.slot_multiple
