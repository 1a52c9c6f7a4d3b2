"""What a build removed, and what its rows are like."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pplm.datasets.pool import STEPS, Candidate, Pool
from pplm.datasets.splits import Splits
from pplm.kinds.classifier import identity

# The share of distinct n-grams falls as texts are added, so it is taken over at most so many.
_DIVERSITY_ROWS = 1000
_QUANTILES = {"min": 0, "p10": 0.1, "median": 0.5, "p90": 0.9, "max": 1}


def make_report(pool: Pool, splits: Splits, stopped: dict[str, str], check: Callable[[], None]) -> dict[str, Any]:
    by_label: dict[str, list[Candidate]] = {label: [] for label in pool.labels}
    for each in pool.candidates:
        by_label[each.label].append(each)
    in_split = {name: Counter(each.label for each in rows) for name, rows in splits.items()}
    removed = sum(pool.removed.values(), Counter[str]())
    labels = {
        label: {
            "samples": len(rows) + pool.removed[label].total(),
            "removed": {step: pool.removed[label][step] for step in STEPS if pool.removed[label][step]},
            "rows": len(rows),
            "splits": {name: counts[label] for name, counts in in_split.items()},
            "scores": _distributions(pool, rows, check),
            "diversity": _diversity(rows),
        }
        for label, rows in by_label.items()
    }
    top_ups = [source for source in pool.sources if source.round]
    return {
        "samples": pool.drawn.total(),
        "removed": {step: removed[step] for step in STEPS},
        "rows": len(pool.candidates),
        "splits": {name: len(rows) for name, rows in splits.items()},
        "labels": labels,
        "has_sources": any(source.has_sources for source in pool.sources),
        "diversity": _diversity(pool.candidates),
        "top_up": {
            "rounds": max((source.round for source in top_ups), default=0),
            "jobs": [source.id for source in top_ups],
            "samples": sum(count for (_, number), count in pool.drawn.items() if number),
            "stopped": stopped,
        },
    }


def _distributions(pool: Pool, rows: Sequence[Candidate], check: Callable[[], None]) -> dict[str, dict[str, float]]:
    """Of the attributes, only those that the label's conditions rank by, which keeps the report small."""
    ranks = {source.id: source.ranks for source in pool.sources}
    values = defaultdict(list)
    for row in map(Candidate.row, rows):
        check()
        own = {f"attributes.{key}": row.scores.attributes[key] for key in ranks[row.job][row.condition]}
        scores = {**own, "perplexity": row.scores.perplexity, "distinct": row.scores.distinct}
        for name, value in {**scores, "words": len(row.text.split())}.items():
            if value is not None:
                values[name].append(value)
    return {name: _summary(each) for name, each in values.items()}


def _summary(values: Sequence[float]) -> dict[str, float]:
    figures = [np.mean(values), *np.quantile(values, list(_QUANTILES.values()))]
    return {name: round(float(figure), 4) for name, figure in zip(["mean", *_QUANTILES], figures, strict=True)}


def _diversity(rows: Sequence[Candidate]) -> dict[str, float | None]:
    """The rows are shuffled, so the first are a fair draw."""
    texts = [identity(each.completion).split() for each in rows[:_DIVERSITY_ROWS]]
    found: dict[str, float | None] = {"prompts": len({each.group for each in rows})}
    for size in (1, 2, 3):
        grams = [tuple(words[at : at + size]) for words in texts for at in range(len(words) - size + 1)]
        found[f"distinct_{size}"] = round(len(set(grams)) / len(grams), 4) if grams else None
    return found
