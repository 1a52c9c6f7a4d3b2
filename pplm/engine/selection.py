"""Which of a sample's candidates to keep, and why some samples fall short."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from statistics import median

from pplm.catalog.uses import condition_pulls
from pplm.errors import quoted
from pplm.spec.generate import Condition, GenerateSpec
from pplm.spec.sample import Sample, Scores
from pplm.spec.selection import oriented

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


class Shortfall:
    """Counts the samples that were not accepted, by condition and by the threshold that they missed."""

    def __init__(self, spec: GenerateSpec) -> None:
        ranks = condition_pulls(spec)[1]
        self._conditions = {each.name: (each.selection, own) for each, own in zip(spec.conditions, ranks, strict=True)}
        self._short: Counter[str] = Counter()
        self.causes: dict[str, Counter[str]] = defaultdict(Counter)

    def add(self, samples: Iterable[Sample]) -> None:
        for sample in samples:
            if not sample.accepted:
                wanted, ranks = self._conditions[sample.condition]
                self._short[sample.condition] += 1
                self.causes[sample.condition].update(wanted.missed(sample.scores, ranks))

    def warnings(self, totals: Mapping[str, int]) -> list[str]:
        return [
            f"{short:,} of {totals[name]:,} samples of {quoted(name)} miss its thresholds and are not accepted. "
            f"Missed: {', '.join(f'{cause} by {count:,}' for cause, count in self.causes[name].most_common())}. "
            "Ease the thresholds, or raise max_attempts."
            for name, short in self._short.items()
        ]
