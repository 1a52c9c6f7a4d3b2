"""What a build removed, and what its rows are like."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from pplm.datasets.candidates import Candidate
from pplm.datasets.giveaways import Giveaways
from pplm.datasets.sources import Source
from pplm.datasets.splits import Splits
from pplm.text.words import count_words, folded, words

# The share of distinct n-grams falls as texts are added, so it is taken over at most so many.
_DIVERSITY_ROWS = 1000
_QUANTILES = {"min": 0, "p10": 0.1, "median": 0.5, "p90": 0.9, "max": 1}


def make_report(
    candidates: Sequence[Candidate],
    splits: Splits,
    removed: Mapping[str | None, Counter[str]],
    steps: Sequence[str],
    stopped: Mapping[str, str],
    raise_if_cancelled: Callable[[], None],
    sources: Sequence[Source] = (),
) -> dict[str, Any]:
    """A dataset's `report`, but for its worth.

    removed: by label, or None for none, and then by step. sources: the `generate` jobs that were read, if any.
    """
    by_label: dict[str, list[Candidate]] = {label: [] for label in removed if label}
    for each in candidates:
        by_label[each.label].append(each)
    in_split = {name: Counter(each.label for each in rows) for name, rows in splits.items()}
    all_removed = sum(removed.values(), Counter[str]())
    labels = {
        label: {
            "samples": len(rows) + removed[label].total(),
            "removed": {step: removed[label][step] for step in steps if removed[label][step]},
            "rows": len(rows),
            "splits": {name: counts[label] for name, counts in in_split.items()},
            "scores": _distributions(sources, rows, raise_if_cancelled),
            "diversity": _diversity(rows),
        }
        for label, rows in by_label.items()
    }
    top_ups = [source for source in sources if source.round]
    return {
        "samples": len(candidates) + all_removed.total(),
        "removed": {step: all_removed[step] for step in steps},
        "rows": len(candidates),
        "splits": {name: len(rows) for name, rows in splits.items()},
        "labels": labels,
        "has_sources": any(source.has_sources for source in sources),
        "diversity": _diversity(candidates),
        "giveaways": _giveaways(candidates, by_label, raise_if_cancelled),
        "top_up": {
            "rounds": max((source.round for source in top_ups), default=0),
            "jobs": [source.id for source in top_ups],
            "samples": sum(source.spec.total() for source in top_ups),
            "stopped": dict(stopped),
        },
    }


def _giveaways(rows: Sequence[Candidate], labels: Iterable[str], raise_if_cancelled: Callable[[], None]) -> Any:
    found = Giveaways(len(rows))
    for row in (each.reviewed() for each in rows if each.reviewed_label):
        raise_if_cancelled()
        found.add(row.label, row.text)
    return found.report(labels)


def _distributions(
    sources: Sequence[Source], rows: Sequence[Candidate], raise_if_cancelled: Callable[[], None]
) -> dict[str, dict[str, float]]:
    """The spread of each score. Only the attributes that a row's condition ranks by count, to keep the report small."""
    ranks = {(source.id, condition): own for source in sources for condition, own in source.ranks.items()}
    values = defaultdict(list)
    for row in map(Candidate.row, rows):
        raise_if_cancelled()
        own = {
            f"attributes.{key}": row.scores.attributes[key]
            for key in ranks.get((row.job, row.condition), ())
            if key in row.scores.attributes
        }
        scores = {**own, "perplexity": row.scores.perplexity, "distinct": row.scores.distinct}
        for name, value in {**scores, "words": count_words(row.text)}.items():
            if value is not None:
                values[name].append(value)
    return {name: _summary(each) for name, each in values.items()}


def _summary(values: Sequence[float]) -> dict[str, float]:
    figures = [np.mean(values), *np.quantile(values, list(_QUANTILES.values()))]
    return {name: round(float(figure), 4) for name, figure in zip(["mean", *_QUANTILES], figures, strict=True)}


def _diversity(rows: Sequence[Candidate]) -> dict[str, float | None]:
    """The shares of distinct n-grams in the first rows, which are shuffled and so a fair draw."""
    texts = [words(folded(each.completion)) for each in rows[:_DIVERSITY_ROWS]]
    found: dict[str, float | None] = {"prompts": len({each.group for each in rows})}
    for size in (1, 2, 3):
        grams = [tuple(own[at : at + size]) for own in texts for at in range(len(own) - size + 1)]
        found[f"distinct_{size}"] = round(len(set(grams)) / len(grams), 4) if grams else None
    return found
