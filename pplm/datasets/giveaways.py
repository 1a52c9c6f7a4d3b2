"""The words that most set each label apart, which are the first that a classifier would learn."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from heapq import nsmallest
from typing import Any

from pplm.text.words import folded, words

_MOST_ROWS = 20_000  # Of more, an even draw is read.
_WORDS = 10
_FEWEST_ROWS = 3
_LEAST_RATIO = 2  # of a word's share in the label to its share in the others


class Giveaways:
    def __init__(self, rows: int) -> None:
        """rows: the most that will be added."""
        self._stride, self._added = math.ceil(rows / _MOST_ROWS) or 1, Counter[str]()
        self._holding: dict[str, Counter[str]] = defaultdict(Counter)  # rows by label and word

    def add(self, label: str, text: str) -> None:
        if self._added[label] % self._stride == 0:
            self._holding[label].update(set(words(folded(text))))
        self._added[label] += 1

    def report(self, labels: Iterable[str]) -> dict[str, list[dict[str, Any]]]:
        """For each label, the words whose share of its rows is furthest above their share of the other rows."""
        read = Counter({label: math.ceil(count / self._stride) for label, count in self._added.items()})
        everywhere = Counter[str]()
        for own in self._holding.values():
            everywhere.update(own)

        def lopsided(label: str) -> list[dict[str, Any]]:
            others = read.total() - read[label]
            shares = (
                (word, count / read[label], (everywhere[word] - count) / others)
                for word, count in self._holding[label].items()
                if count >= _FEWEST_ROWS and others
            )
            telling = ((rest - own, word, own, rest) for word, own, rest in shares if own >= _LEAST_RATIO * rest)
            return [
                {"word": word, "share": round(own, 3), "others": round(rest, 3)}
                for _, word, own, rest in nsmallest(_WORDS, telling)
            ]

        return {label: lopsided(label) for label in labels}
