"""Which of a sample's candidates to keep, and why some samples fall short."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from statistics import median

from pplm.decode.outputs import OVERFLOW_FIX
from pplm.errors import quoted
from pplm.spec.constraints.rules import Constraints
from pplm.spec.generation.generate import Condition, GenerateSpec
from pplm.spec.generation.selection import oriented
from pplm.spec.generation.uses import condition_pulls
from pplm.spec.sample import Sample, Scores

# The paper ranks only among candidates that repeat themselves no more than this allows.
VARIED = 0.85
# Against the median candidate, since what perplexity is usual depends on the model, the prompt and the attribute.
FLUENT = 1.35
_LEAST_SCORE = 1e-3
_FEWEST_FAILURES = 4  # for a warning, since fewer may be bad luck
_OVERFLOW = "overflow"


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
    """Counts the samples that were not accepted, by condition and by the threshold or constraint that they missed."""

    def __init__(self, spec: GenerateSpec) -> None:
        self._spec, ranks = spec, condition_pulls(spec)[1]
        self._conditions = {each.name: (each, own) for each, own in zip(spec.conditions, ranks, strict=True)}
        self._short: Counter[str] = Counter()
        self.causes: dict[str, Counter[str]] = defaultdict(Counter)

    def add(self, samples: Iterable[Sample]) -> None:
        for sample in samples:
            if not sample.accepted:
                condition, ranks = self._conditions[sample.condition]
                rules = self._spec.constraints_of(condition, self._spec.prompts[sample.prompt_index])
                causes = [
                    *condition.selection.missed(sample.scores, ranks),
                    *(rules.violated(sample.completion) if rules else ()),
                ]
                self._short[sample.condition] += 1
                self.causes[sample.condition].update(causes or [_OVERFLOW])

    def warnings(self, totals: Mapping[str, int]) -> list[str]:
        return [self._warning(name, short, totals[name]) for name, short in self._short.items()]

    def _warning(self, name: str, short: int, total: int) -> str:
        causes, counted = self.causes[name], f"{short:,} of {total:,} samples of {quoted(name)}"
        if causes.keys() == {_OVERFLOW}:
            return f"{counted} are not accepted, since the numbers of the model or a head overflowed. {OVERFLOW_FIX}"
        missed = ", ".join(f"{cause} by {count:,}" for cause, count in causes.most_common())
        what, also = (
            ("thresholds", "")
            if causes.keys().isdisjoint(Constraints.model_fields)
            else ("constraints", "max_new_tokens or ")
        )
        fix = f"Ease the {what}, or raise {also}max_attempts."
        return f"{counted} miss its {what} and are not accepted. Missed: {missed}. {fix}"


def weak_steering(spec: GenerateSpec, scored: Iterable[tuple[str, Mapping[str, float]]]) -> list[str]:
    """Warnings of conditions whose samples mostly fail an attribute that steers them.

    scored: the condition and the attributes' scores of each sample, or of a fair share of them.
    """
    steered = zip(spec.conditions, condition_pulls(spec)[0], strict=True)
    pulls = {each.name: own for each, own in steered if each.steering.strength}
    totals: Counter[str] = Counter()
    failed: Counter[tuple[str, str]] = Counter()
    for name, scores in scored:
        totals[name] += 1
        failed.update(
            (name, key) for key, pull in pulls.get(name, {}).items() if pull and (scores[key] >= 0.5) != (pull > 0)
        )
    return [
        f"{count / totals[name]:.0%} of the samples of {quoted(name)} fail its own attribute {quoted(key)}: they score "
        f"{'under 0.5' if pulls[name][key] > 0 else '0.5 or more'}. Steer harder, ask for it in the prompt too, or "
        "use selection.best_of."
        for (name, key), count in sorted(failed.items())
        if count >= _FEWEST_FAILURES and 2 * count > totals[name]
    ]
