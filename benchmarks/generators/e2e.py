"""The E2E restaurant descriptions, which both kinds of generator are measured on."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import zip_longest
from random import Random
from statistics import fmean
from typing import Any

from sacrebleu import BLEU

from benchmarks.generators.bench import Bench, Figure, Record

NEW_TOKENS = 80
# Model-written, before any text was generated. None is in the data.
UNSEEN_NAMES = (
    *("Zanzibar Grill", "The Velvet Otter", "Okonkwo's", "Chez Amélie", "Fox and Hounds", "McAllister", "Pho 88"),
    *("The Blue Mill", "Nguyen Kitchen", "Trattoria da Enzo", "Quixote", "Salt & Pepper", "Björk", "House of Wu"),
    *("The Hungry Heron", "Yggdrasil", "Marigold", "St. Elmo", "Tandoori Nights", "eatwell"),
)
_NAME = re.compile(r"(?<=name\[)[^\]]+")
_RENAMED, _SHOWN = 200, 8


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


def figures(name: str, bench: Bench, **decoding: Any) -> Iterator[Figure | str]:
    """BLEU on the test sources, and how often a name that the model has never seen comes out right."""
    wanted = references(bench)
    decoding["max_new_tokens"] = NEW_TOKENS
    texts = bench.write(name, list(wanted), decoding=decoding)
    yield Figure(f"{name}: BLEU", bleu(texts, wanted))
    draw = Random(0)
    names = [draw.choice(UNSEEN_NAMES) for _ in range(min(len(wanted), _RENAMED))]
    sources = [_NAME.sub(new, old) for old, new in zip(draw.sample(list(wanted), len(names)), names, strict=True)]
    renamed = bench.write(name, sources, decoding=decoding)
    right = fmean(new in text for new, text in zip(names, renamed, strict=True))
    yield Figure(f"{name}: holds the unseen name, of {len(names)}", right)
    yield from (f"{source} → {text}" for source, text in zip(sources[:_SHOWN], renamed, strict=False))
