"""Makes a dataset for each task from its description, trains two students on it, and scores them on real rows.

Finished runs are kept in the output folder, so the same command carries on, and several may run at once.
"""

import argparse
import json
from collections.abc import Sequence
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import data
from benchmarks.kept import keep, results_folder
from benchmarks.worth.ablations import VARIANTS
from benchmarks.worth.runs import Run, make, real_rows
from benchmarks.worth.students import Row, Students
from pplm.datasets.worth import Labelled, measure_realism
from pplm.jobs.synthesize.spec import DEFAULT_CHAT_MODEL
from pplm.models.loading import LoadedBackbones
from pplm.models.memory import tune_process

TASKS = ("films", "news", "banking", "tweets", "kitchen", "headlines")
Scores = dict[str, list[tuple[float, float]]]  # by task, both students' for each seed


def main(arguments: Sequence[str] | None = None) -> None:
    options = _options(arguments)
    data.require(options.data, *(f"tasks/{name}.{kind}" for name in options.tasks for kind in ("json", "jsonl")))
    tasks = {name: data.read_json(options.data, f"tasks/{name}.json") for name in options.tasks}
    train, test = (
        {name: data.read_rows(options.data, f"tasks/{name}.jsonl", split) for name in tasks}
        for split in ("train", options.split)
    )
    tune_process()
    folder, backbones, students = (
        options.out or results_folder("worth"),
        LoadedBackbones(options.device, options.dtype),
        Students(),
    )
    folder.mkdir(parents=True, exist_ok=True)

    def made(run: Run) -> dict[str, Any]:
        return make(run, backbones, tasks[run.task], train[run.task])

    def scored(name: str, rows: Sequence[Row], seen: Sequence[Row]) -> tuple[float, float]:
        texts = {row["text"] for row in seen}
        return students.accuracies(rows, [row for row in test[name] if row["text"] not in texts])

    print(f"| Training rows | {' | '.join(tasks)} | Mean | CPU seconds | Told apart |\n{'|---' * (len(tasks) + 4)}|")
    for variant in options.variants:
        scores: Scores = {name: [] for name in tasks}
        seconds, apart = [], {name: list[float]() for name in tasks}
        for seed, name in product(options.seeds, tasks):
            asked = options.rows, options.examples, name, seed, options.mask, options.texts
            run = Run(options.model, options.dtype, variant, *asked)
            keep(folder / run.file, partial(made, run))
            if (folder / run.file).exists() and not options.only_make:
                result = json.loads((folder / run.file).read_bytes())
                scores[name].append(scored(name, result["rows"], result["examples"]))
                apart[name].append(_told_apart(result["rows"], test[name]))
                seconds.append(result["processor_seconds"])
        if all(scores.values()):
            more = f"{np.mean(seconds):.0f} | {', '.join(f'{np.mean(own):.2f}' for own in apart.values())}"
            print(_line(f"{run.setting}, {len(seconds)} runs", scores, more), flush=True)
    if options.baselines:
        meanings = {name: [{"text": v, "label": k} for k, v in task["labels"].items()] for name, task in tasks.items()}
        print(_line("The meanings alone", {name: [scored(name, rows, ())] for name, rows in meanings.items()}))
        for title, each in (
            ("Five real rows a label", lambda _: 5),
            (f"{options.rows} real rows", lambda labels: options.rows // labels),
        ):
            real = {n: [real_rows(train[n], each(len(meanings[n])), seed) for seed in options.seeds] for n in tasks}
            print(_line(title, {name: [scored(name, rows, rows) for rows in real[name]] for name in tasks}))


def _options(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", default=TASKS, help="any with a .json and a .jsonl in DATA/tasks")
    parser.add_argument("--variants", nargs="*", default=["default"], choices=VARIANTS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--rows", type=int, default=160, help="of a dataset, equal among its labels")
    parser.add_argument("--examples", type=int, default=0, help="real training rows to give for each label")
    parser.add_argument("--texts", type=int, default=0, help="real training rows to give without their labels, at most")
    parser.add_argument("--no-mask", dest="mask", action="store_false", help="use the real rows as they are")
    parser.add_argument("--model", default=DEFAULT_CHAT_MODEL)
    parser.add_argument("--split", default="test", choices=["test", "train"], help="to score on; tune on train alone")
    parser.add_argument("--baselines", action="store_true", help="also train on the meanings, and on real rows")
    parser.add_argument("--only-make", action="store_true", help="make the datasets and score nothing")
    parser.add_argument("--out", type=Path, help="the folder of datasets (default: under build/)")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--dtype", default="int8")
    data.add_option(parser)
    return parser.parse_args(arguments)


def _told_apart(rows: Sequence[Row], real: Sequence[Row]) -> float:
    made, theirs = ([Labelled(row["text"], row["label"]) for row in each] for each in (rows, real))
    return float((measure_realism(made, theirs, lambda: None) or {}).get("told_apart", np.nan))


def _line(title: str, scores: Scores, more: str = " | ") -> str:
    """A row of the table, in which each cell is TF-IDF / MiniLM."""
    means = [np.mean(own, axis=0) for own in scores.values()]
    cells = (f"{by_words:.3f} / {by_meaning:.3f}" for by_words, by_meaning in (*means, np.mean(means, axis=0)))
    return f"| {title} | {' | '.join(cells)} | {more} |"


if __name__ == "__main__":
    main()
