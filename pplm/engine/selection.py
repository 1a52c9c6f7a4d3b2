"""Which of a sample's candidates to keep."""

import math
from collections.abc import Mapping

from pplm.spec.generate import Condition
from pplm.spec.sample import Scores

# The paper ranks only among candidates that repeat themselves no more than this allows.
_VARIED = 0.85


def is_accepted(scores: Scores, condition: Condition, pulls: Mapping[str, float]) -> bool:
    """pulls: the condition's attributes by key, negative for `away`."""
    wanted = condition.selection
    return (
        min(_oriented(scores, pulls), default=1) >= (wanted.min_attribute_score or 0)
        and (scores.perplexity or math.inf) <= (wanted.max_perplexity or math.inf)
        and (scores.distinct or 0) >= (wanted.min_distinct or 0)
    )


def rank(scores: Scores, condition: Condition, pulls: Mapping[str, float]) -> tuple[float, ...]:
    """Higher is better. Candidates that tie stay in the order drawn, which favours no kind of text."""
    varied = condition.steering.method == "original" or (scores.distinct or 0) >= _VARIED
    weighted = sum(score * abs(pull) for score, pull in zip(_oriented(scores, pulls), pulls.values(), strict=True))
    return is_accepted(scores, condition, pulls), varied, weighted


def _oriented(scores: Scores, pulls: Mapping[str, float]) -> list[float]:
    return [scores.attributes[key] if pull > 0 else 1 - scores.attributes[key] for key, pull in pulls.items()]
