"""How many wrong labels a review meets first: a twentieth of some real labels are changed, and rows sorted by doubt."""

import argparse
from collections.abc import Sequence
from random import Random

from sklearn.metrics import roc_auc_score
from sklearn.model_selection import cross_val_predict

from benchmarks.data import add_option, read_rows
from pplm.datasets.label_errors import score_labels
from pplm.datasets.worth import tfidf_student
from pplm.spec.datasets.dataset import DatasetRow

TASKS = ("banking", "films", "news", "tweets")
ROWS, WRONG = 1_000, 0.05


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.worth.doubt", description=__doc__)
    add_option(parser)
    folder = parser.parse_args(arguments).data
    print(
        "| Task | Rows | Changed | Among the first tenth | AUC | With the student in five folds |\n" + "|---" * 6 + "|"
    )
    for task in TASKS:
        real, draw = read_rows(folder, f"tasks/{task}.jsonl"), Random(0)
        real = draw.sample(real, min(ROWS, len(real)))
        names, wrong = sorted({row["label"] for row in real}), int(WRONG * len(real))
        labels = [draw.choice([each for each in names if each != row["label"]]) for row in real[:wrong]]
        labels += [row["label"] for row in real[wrong:]]
        texts = [row["text"] for row in real]
        rows = [DatasetRow.model_construct(text=text, label=label) for text, label in zip(texts, labels, strict=True)]  # type: ignore[call-arg]
        ((_, scored),) = score_labels(names, lambda: [rows], lambda: None)  # noqa: B023
        own = _figures([doubt for doubt, _ in scored], wrong)
        folds = cross_val_predict(tfidf_student(), texts, labels, method="predict_proba")
        other = _figures([1 - each[names.index(label)] for each, label in zip(folds, labels, strict=True)], wrong)
        print(
            f"| {task} | {len(rows):,} | {wrong} | {own[0]} | {own[1]:.2f} | {other[0]}, {other[1]:.2f} |", flush=True
        )
    return 0


def _figures(doubts: Sequence[float], wrong: int) -> tuple[int, float]:
    """How many of the changed rows, which come first, are in the most doubtful tenth; and the area under the curve."""
    first = sorted(range(len(doubts)), key=lambda at: (-doubts[at], -at))[: len(doubts) // 10]
    return sum(at < wrong for at in first), float(roc_auc_score([at < wrong for at in range(len(doubts))], doubts))


if __name__ == "__main__":
    raise SystemExit(main())
