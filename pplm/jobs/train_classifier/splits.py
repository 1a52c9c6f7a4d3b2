"""Holding examples out, so that no text is on both sides."""

from collections import defaultdict
from collections.abc import Sequence
from hashlib import sha256

from pplm.text.words import dedup_key


def hold_out(texts: Sequence[str], labels: Sequence[str], share: float, seed: int | str) -> list[bool]:
    """Whether each example is held out: `share` of each label's different texts, but at least one and never all.

    A text that comes with several labels counts under the rarest of them.
    """
    keys = list(map(dedup_key, texts))
    by_label: dict[str, set[str]] = defaultdict(set)
    for key, label in zip(keys, labels, strict=True):
        by_label[label].add(key)
    held: set[str] = set()
    placed: set[str] = set()
    for label in sorted(by_label, key=lambda label: (len(by_label[label]), label)):
        own = sorted(by_label[label] - placed, key=lambda key: sha256(f"{seed}/{key}".encode()).digest())
        held.update(own[: max(0, min(max(1, round(share * len(own))), len(own) - 1))])
        placed.update(own)
    return [key in held for key in keys]
