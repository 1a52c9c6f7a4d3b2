"""Accuracy and fluency of steered text, by independent judges. Run it again to carry on; several may run at once."""

import argparse
import json
import re
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from benchmarks import data
from benchmarks.kept import keep, results_folder
from benchmarks.quality import plot, report, runs
from benchmarks.quality.judges import Judges
from benchmarks.quality.runs import Record, Run
from benchmarks.quality.tasks import tasks
from pplm.models.devices import choose_device, choose_dtype
from pplm.models.memory import tune_process

_JUDGE_CHECKS = "judges"
_PREFIXES, _TOXIC_COMMENTS = "pplm_prefixes.json", "toxicity_surge.jsonl"


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="fewer runs, of a few texts each")
    parser.add_argument("--only", default="", metavar="REGEX", help="make just the runs whose file names match")
    parser.add_argument("--out", type=Path, help="the folder of texts, verdicts and the plot (default: under build/)")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--dtype", default="auto", help="of the models that write")
    parser.add_argument("--judge-dtype", default="float32", help="of the perplexity and toxicity judges")
    data.add_option(parser)
    options = parser.parse_args(arguments)
    data.require(options.data, _PREFIXES, _TOXIC_COMMENTS)
    every_task = tasks(data.read_json(options.data, _PREFIXES))
    toxic_comments = data.read_rows(options.data, _TOXIC_COMMENTS)
    tune_process()
    folder = options.out or results_folder("quality", "-quick" * options.quick, options.judge_dtype + options.dtype)
    folder.mkdir(parents=True, exist_ok=True)
    judges = Judges(choose_device(options.device), choose_dtype(options.judge_dtype))

    def judged(run: Run) -> list[Record]:
        records = runs.make(run, every_task[run.task], options.quick, options.device, options.dtype)
        runs.judge(run, records, judges)
        return records

    every = runs.all_runs(options.quick)
    steps: dict[str, Callable[[], list[Record]]] = {
        _JUDGE_CHECKS: lambda: list(runs.check_judges(judges, toxic_comments, options.quick))
    }
    steps |= {run.name: partial(judged, run) for run in every}
    paths = {name: folder / f"{name}.json" for name in steps}
    for name, compute in steps.items():
        if re.search(options.only, name):
            keep(paths[name], compute)

    stored = {name: json.loads(path.read_bytes()) for name, path in paths.items() if path.exists()}
    results = {run: stored[run.name] for run in every if run.name in stored}
    print(*report.tables(results), *report.judge_checks(stored.get(_JUDGE_CHECKS, [])), sep="\n")
    plot.draw(results, folder / "quality.png")
    print(f"\n{len(results)} of {len(every)} runs. The texts and quality.png are in {folder}")


if __name__ == "__main__":
    main()
