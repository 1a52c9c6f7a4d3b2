"""Which of a sample's candidates to keep."""

import math
from collections.abc import Callable, Mapping, Sequence
from statistics import median

from pplm.spec.generation.conditions import Condition
from pplm.spec.generation.selection import oriented
from pplm.spec.sample import Scores

# The paper ranks only among candidates that repeat themselves no more than this allows.
VARIED = 0.85
# Against the median candidate, since what perplexity is usual depends on the model, the prompt and the attribute.
FLUENT = 1.35
_LEAST_SCORE = 1e-3


def is_accepted(scores: Scores, condition: Condition, pulls: Mapping[str, float]) -> bool:
    return not any(condition.selection.missed(scores, pulls))


def choose(candidates: Sequence[Scores], condition: Condition, pulls: Mapping[str, float]) -> int:
    """The position of the best. Of those that tie it is the first drawn, which favours no kind of text."""
    pool = dict(enumerate(candidates))
    pool = _prefer(pool, lambda scores: is_accepted(scores, condition, pulls))
    if condition.steering.method == "original":
        return max(pool, key=lambda at: _weighted(oriented(pool[at], pulls), pulls))
    pool = _prefer(pool, lambda scores: (scores.distinct or 0) >= VARIED)
    limit = FLUENT * median(scores.perplexity or math.inf for scores in pool.values())
    pool = _prefer(pool, lambda scores: (scores.perplexity or math.inf) <= limit)
    # A product, so that plenty of one attribute cannot make up for none of another.
    return max(pool, key=lambda at: _weighted([math.log(s + _LEAST_SCORE) for s in oriented(pool[at], pulls)], pulls))


def _prefer(pool: dict[int, Scores], test: Callable[[Scores], bool]) -> dict[int, Scores]:
    return {at: scores for at, scores in pool.items() if test(scores)} or pool


def _weighted(values: Sequence[float], pulls: Mapping[str, float]) -> float:
    return sum(value * abs(pull) for value, pull in zip(values, pulls.values(), strict=True))
