"""A finished, scored text."""

import math
from dataclasses import dataclass

from pplm.decode.detokenizer import Detokenizer
from pplm.errors import PplmError
from pplm.spec.sample import FinishReason, Scores
from pplm.steering.sequence import Sequence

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


def output_of(
    sequence: Sequence, text: Detokenizer, scores: Scores, gradient_steps: int, has_overflowed: bool = False
) -> SequenceOutput:
    """A score that overflowed becomes 0, and fails the text."""
    lost = {key: 0.0 for key, value in scores.attributes.items() if math.isnan(value)}
    scores.attributes |= lost
    is_broken = sequence.constraints is not None and any(sequence.constraints.violated(text.text))
    has_overflowed |= bool(lost)
    return SequenceOutput(
        text.text, text.tokens, text.finish_reason or "length", scores, gradient_steps, has_overflowed, is_broken
    )


def overflowed() -> PplmError:
    return PplmError(f"The model's numbers overflowed. {OVERFLOW_FIX}", "diverged")
