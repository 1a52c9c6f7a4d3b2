"""Whether a VAE trained on 160 real rows makes rows that improve a student of those same rows."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from benchmarks.generators.bench import Bench, Figure, Record
from benchmarks.generators.vae import CONDITIONS, OPPOSITE, YELP, flipped, trained
from benchmarks.worth.runs import real_rows
from benchmarks.worth.students import Students

_EACH_LABEL = 80
_SEEDS = 3


def worth(bench: Bench) -> Iterator[Figure | str]:
    train, test, students = bench.rows(YELP, "train"), bench.rows(YELP, "test"), Students()
    each, scores = _EACH_LABEL, defaultdict(list)
    for seed in range(_SEEDS):
        real = real_rows(train, each, seed)
        result = trained(bench, name := f"few_{seed}", real)
        drawn = bench.write(name, [""], conditions=CONDITIONS, samples_per_prompt=each)
        added: dict[str, list[Record]] = {
            "nothing": [],
            "samples": _rows(drawn, [label for label in OPPOSITE for _ in range(each)]),
            "rewrites": _rows(flipped(bench, name, real), [OPPOSITE[row["label"]] for row in real]),
            "as many real rows": real_rows(train, each, seed + _SEEDS),
        }
        for kind, rows in added.items():
            scores[kind].append(students.accuracies(real + rows, test))
        yield Figure(f"{name}: processor_minutes", result["processor_minutes"])
        yield from (" | ".join(drawn[:3]), f"{real[0]['text']} → {added['rewrites'][0]['text']}")
    for kind, own in scores.items():
        for student, accuracies in zip(("TF-IDF", "MiniLM"), np.array(own).T, strict=True):
            yield Figure(f"Real rows and {kind}: {student} ({np.round(accuracies, 3)})", accuracies.mean())


def _rows(texts: list[str], labels: list[str]) -> list[Record]:
    return [{"text": text, "label": label} for text, label in zip(texts, labels, strict=True)]
