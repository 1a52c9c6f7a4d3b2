"""A finished, scored text."""

from dataclasses import dataclass

from pplm.errors import PplmError
from pplm.spec.sample import FinishReason, Scores

OVERFLOW_FIX = "Lower stepsize or gamma, or set PPLM_DTYPE=float32."


@dataclass(frozen=True)
class SequenceOutput:
    completion: str
    token_ids: list[int]
    finish_reason: FinishReason
    scores: Scores
    gradient_steps: int  # tokens that took one
    has_overflowed: bool = False  # the model, its steering or a score
    breaks_constraints: bool = False

    @property
    def has_failed(self) -> bool:
        return self.has_overflowed or self.breaks_constraints


def overflowed() -> PplmError:
    return PplmError(f"The model's numbers overflowed. {OVERFLOW_FIX}", "diverged")
