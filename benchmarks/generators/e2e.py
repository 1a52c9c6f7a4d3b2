"""The E2E restaurant descriptions, which both kinds of generator are measured on."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import zip_longest

from sacrebleu import BLEU

from benchmarks.generators.bench import Bench, Record

NEW_TOKENS = 80


def examples(bench: Bench) -> list[Record]:
    return [{"source": row["source"], "target": row["target"]} for row in bench.rows("pairs_e2e", "dev")]


def references(bench: Bench) -> dict[str, list[str]]:
    """The descriptions that people wrote for each test source."""
    found = defaultdict(list)
    for row in bench.rows("pairs_e2e", "test"):
        found[row["source"]].append(row["target"])
    return found


def bleu(texts: Sequence[str], wanted: Mapping[str, list[str]]) -> float:
    return float(BLEU(lowercase=True).corpus_score(texts, list(zip_longest(*wanted.values()))).score)
