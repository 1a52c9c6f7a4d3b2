"""Accuracy against perplexity on GPT-2."""

from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.quality import measures
from benchmarks.quality.report import Results
from benchmarks.quality.runs import GPT2, RERANKED

# By method and best_of: the legend's text, a colour that colour-blind readers can tell apart, and a marker.
_SERIES = {
    ("adaptive", 1): ("adaptive, by strength", "#0072B2", "o"),
    ("adaptive", 4): ("adaptive, best of 4", "#0072B2", "*"),
    ("no gradient", 1): ("adaptive, gradient step off", "#56B4E9", "D"),
    ("fading bonus", 1): ("fading bonus, by strength", "#D55E00", "s"),
    ("original", 1): ("original", "#CC79A7", "P"),
    ("named", 1): ("named before the prompt", "#009E73", "^"),
    ("described", 1): ("a described attribute", "#000000", "h"),
    ("unsteered", RERANKED): (f"unsteered, best of {RERANKED}", "#E69F00", "v"),
    ("unsteered", 1): ("unsteered", "#555555", "X"),
}


def draw(results: Results, path: Path) -> None:
    figure = Figure(figsize=(11, 5.2), layout="constrained")
    panels = figure.subplots(1, 2, sharey=True)
    for axes, task in zip(panels, ("topic", "sentiment"), strict=True):
        for key, (label, colour, marker) in _SERIES.items():
            runs = [run for run in results if (run.model, run.task, run.method, run.best_of) == (GPT2, task, *key)]
            runs.sort(key=lambda run: run.strength)
            across = [measures.perplexity(results[run]) for run in runs]
            up = [measures.accuracy(results[run]) for run in runs]
            if runs:
                points = [x.value for x in across], [y.value for y in up]
                axes.errorbar(
                    *points,
                    _bars(up),
                    _bars(across),
                    color=colour,
                    marker=marker,
                    elinewidth=0.6,
                    label=label,
                    markersize=11 if marker == "*" else 6,
                    linestyle="-" if len(runs) > 1 else "none",
                )
            for run, x, y in zip(runs, across, up, strict=True) if len(runs) > 1 else ():
                axes.annotate(
                    f"{run.strength:g}",
                    (x.value, y.value),
                    (-14, 9) if key[0] == "adaptive" else (19, -12),
                    ha="center",
                    textcoords="offset points",
                    color=colour,
                )
        axes.set(title=task.capitalize(), xlabel="Perplexity under SmolLM2-135M (lower is better)", ylim=(0, 1.04))
        axes.grid(alpha=0.25)
    panels[0].set_ylabel("Accuracy by an independent judge")
    figure.suptitle("GPT-2, with 95% intervals")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    figure.savefig(path, dpi=110)


def _bars(estimates: list[measures.Estimate]) -> list[list[float]]:
    return [
        [max(each.value - each.low, 0) for each in estimates],
        [max(each.high - each.value, 0) for each in estimates],
    ]
