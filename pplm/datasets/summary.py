"""Each condition's mean scores, gathered in one pass over a job's samples."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from scipy.stats import t as student_t

from pplm.spec.sample import Sample


@dataclass
class _Mean:
    count: int = 0
    mean: float = 0.0
    squares: float = 0.0

    def add(self, value: float) -> None:
        self.count += 1
        change = value - self.mean
        self.mean += change / self.count
        self.squares += change * (value - self.mean)

    def report(self, lowest: float, highest: float) -> dict[str, Any]:
        """The mean and count, with Student's 95% interval, cut to the values that the score can take."""
        interval = None
        if (freedom := self.count - 1) > 0:
            half = float(student_t.ppf(0.975, freedom)) * math.sqrt(self.squares / freedom / self.count)
            interval = [max(self.mean - half, lowest), min(self.mean + half, highest)] if math.isfinite(half) else None
        return {"mean": self.mean if self.count else None, "interval": interval, "count": self.count}


def summarise(samples: Iterable[Sample]) -> dict[str, dict[str, Any]]:
    """Each score's mean and interval.

    By condition, in the job's order. A score that is null, as an empty text's perplexity is, is left out.
    """
    means: dict[str, dict[str, _Mean]] = defaultdict(lambda: defaultdict(_Mean))
    first: dict[str, int] = {}
    for sample in samples:
        first[sample.condition] = min(first.get(sample.condition, sample.index), sample.index)
        values = {
            "accepted": sample.accepted,
            "perplexity": sample.scores.perplexity,
            "distinct": sample.scores.distinct,
            **{f"attributes.{key}": score for key, score in sample.scores.attributes.items()},
        }
        for name, value in values.items():
            mean = means[sample.condition][name]
            if value is not None:
                mean.add(value)

    summary = {}
    for condition in sorted(first, key=first.__getitem__):
        accepted = means[condition].pop("accepted")
        scores = {
            name: mean.report(*((1, math.inf) if name == "perplexity" else (0, 1)))
            for name, mean in means[condition].items()
        }
        summary[condition] = {"count": accepted.count, "accepted": accepted.mean, "scores": scores}
    return summary
