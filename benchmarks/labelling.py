"""Labels each task's training texts from its description, and measures the rows, their classifier and their review."""

import argparse
import resource
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import numpy as np
from sklearn.metrics import balanced_accuracy_score, recall_score

import pplm
from benchmarks import data
from benchmarks.worth.runs import real_rows
from benchmarks.worth.students import Row, Students
from pplm.models.encoder import Encoder

TASKS = [f"tasks/{name}" for name in ("films", "news", "banking", "tweets", "kitchen", "headlines")]
HARD_TASKS = ["more_tasks/travel", "more_tasks/german"]
DECISIONS, SEEDS = (20, 50, 100), (0, 1, 2)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--texts", type=int, help="only time the labelling of so many, made of pairs of banking's")
    data.add_option(parser)
    options = parser.parse_args(arguments)
    data.require(options.data, *(f"{name}.{kind}" for name in TASKS + HARD_TASKS for kind in ("json", "jsonl")))
    warnings.simplefilter("ignore")

    def read(name: str) -> tuple[dict[str, Any], list[Row], list[Row]]:
        train, test = (data.read_rows(options.data, f"{name}.jsonl", split) for split in ("train", "test"))
        return data.read_json(options.data, f"{name}.json"), train, test

    if options.texts:
        _time(*read("tasks/banking")[:2], options.texts)
        return
    students, table = Students(), []
    reviews = [f"{how} {count}" for count in DECISIONS for how in ("Least sure", "Random")]
    columns = ["Rows", "Classifier", "TF-IDF", "MiniLM", "TF-IDF, 160 real", "MiniLM, 160 real", *reviews]
    print(f"| Task | {' | '.join(columns)} |\n{'|---' * (len(columns) + 1)}|")
    with _embedding_once():
        for name in TASKS + HARD_TASKS:
            table.append(list(_figures(*read(name), students, name in TASKS)))
            print(_line(name, table[-1]), flush=True)
    print(_line("Mean of the first six", np.mean(table[: len(TASKS)], axis=0)))


def _figures(
    task: dict[str, Any], train: list[Row], test: list[Row], students: Students, has_real: bool
) -> Iterator[float]:
    def labelled(given: Sequence[int] = ()) -> Any:
        return pplm.label(task | {"texts": [row if at in given else row["text"] for at, row in enumerate(rows)]})

    def accuracy(dataset: Any) -> float:
        return float(balanced_accuracy_score([row["label"] for row in rows], [row.label for row in dataset]))

    rows, right = [{"text": row["text"], "label": row["label"]} for row in train], [row["label"] for row in test]
    yield accuracy(dataset := labelled())
    with TemporaryDirectory() as folder:
        dataset.save(path := Path(folder, "dataset"))
        predicted = pplm.load_classifier(path).predict(row["text"] for row in test)
    if other := task.get("other"):
        print(f"The classifier finds {recall_score(right, predicted, labels=[other], average='macro'):.3f} of {other}.")
    yield balanced_accuracy_score(right, predicted)
    yield from students.accuracies([row.model_dump() for row in dataset], test)
    real = [real_rows(rows, 160 // len(task["labels"]), seed) for seed in SEEDS] if has_real else []
    yield from np.mean([students.accuracies(each, test) for each in real], axis=0) if real else (np.nan, np.nan)
    by_confidence = sorted(range(len(rows)), key=lambda at: dataset.rows[at].confidence)
    for count in DECISIONS:
        yield accuracy(labelled(by_confidence[:count]))
        yield float(np.mean([accuracy(labelled(Random(seed).sample(range(len(rows)), count))) for seed in SEEDS]))


def _time(task: dict[str, Any], train: list[Row], count: int) -> None:
    """Each text joins the first half of one real text to the second half of another with its label."""
    draw, texts = Random(0), []
    by_label = {name: [row["text"].split() for row in train if row["label"] == name] for name in task["labels"]}
    for label in (labels := draw.choices(list(by_label), k=count)):
        first, second = draw.sample(by_label[label], 2)
        texts.append(" ".join(first[: len(first) // 2] + second[len(second) // 2 :]))
    start = time.perf_counter()
    dataset = pplm.label(task | {"texts": texts})
    seconds, peak = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    words, accuracy = (
        np.mean([len(text.split()) for text in texts]),
        balanced_accuracy_score(labels, [row.label for row in dataset]),
    )
    print(f"{count:,} texts of {words:.0f} words: {seconds:.0f} s, {peak:.2f} GB at the peak, accuracy {accuracy:.3f}")


@contextmanager
def _embedding_once() -> Iterator[None]:
    """A task's texts are labelled again for each review, and only their embedding takes long."""
    embed, made = Encoder.embed, dict[tuple[str, ...], Any]()

    def remembered(encoder: Encoder, texts: Sequence[str], *rest: Callable[[], None]) -> Any:
        if (key := (encoder.name, *texts)) not in made:
            made[key] = embed(encoder, texts, *rest)
        return made[key]

    with patch.object(Encoder, "embed", remembered):
        yield


def _line(title: str, figures: Any) -> str:
    return f"| {title.rpartition('/')[2]} | {' | '.join('' if np.isnan(each) else f'{each:.3f}' for each in figures)} |"


if __name__ == "__main__":
    main()
