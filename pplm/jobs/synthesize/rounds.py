"""A job writes in rounds, whose chunks all start from the same rows and so can run on any number of workers.

What a round asks for follows from the spec and the earlier rounds alone.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from random import Random
from typing import NamedTuple

from pydantic import BaseModel

from pplm.spec import limits

# A label is given up after so many drafts with no row among them, or this many for each row of its quota.
_PATIENCE, _MOST_DRAFTS = 48, 12
# As shares of the job. Each round is steered by those before it, and the first soon gives something to read.
_FIRST_ROUND, _LATER_ROUND = 1 / 8, 0.4
_LEAST_ROUND = 32  # drafts
_BATCHES_A_CHUNK = 2  # at most. Texts of the second take the places of those that end early.
_MOST_FIRST_BATCHES, _MOST_BATCHES, _WIDEST = 16, 128, 32
_MOST_DRAFTS_A_ROUND = limits.SYNTHESIZED_ROWS // 8
_LEAST_SHARE_OF_A_BATCH = 1 / 16  # in a chunk that is cut small only so that more workers have one
# Of a label in a chunk, since each label's chat costs a prefill, and one last row could take round after round.
_LEAST_DRAFTS = 4


class LabelRows(BaseModel):
    """A label's rows go by numbers from 0 to its quota, and a row's number fixes its values of `vary`."""

    quota: int
    asked: int = 0  # rows from this number on have had no draft
    unfilled: set[int] = set()  # of those before
    drawn: int = 0
    removed: Counter[str] = Counter()
    since_a_row: int = 0  # drafts

    @property
    def lacking(self) -> int:
        return len(self.unfilled) + self.quota - self.asked

    @property
    def given_up(self) -> str | None:
        """Why it gets no more drafts although it lacks rows."""
        if self.lacking and self.since_a_row >= _PATIENCE:
            return f"none of its last {self.since_a_row:,} texts could be used"
        if self.lacking and self.drawn >= _MOST_DRAFTS * self.quota + _PATIENCE:
            return f"too few of its {self.drawn:,} texts could be used"
        return None

    def ask(self, count: int) -> list[int]:
        """The first rows that it lacks."""
        fresh = range(self.asked, min(self.quota, self.asked + max(0, count - len(self.unfilled))))
        self.unfilled.update(fresh)
        self.asked += len(fresh)
        return sorted(self.unfilled)[:count]

    def add(self, fault: str | None, row: int | None) -> bool:
        """Count a draft, and return whether it fills its row."""
        fills = not fault and row in self.unfilled
        self.drawn, self.since_a_row = self.drawn + 1, 0 if fills else self.since_a_row + 1
        self.removed.update(filter(None, [fault]))
        if fills and row is not None:
            self.unfilled.remove(row)
        return fills


class Share(NamedTuple):
    """A label's drafts in a chunk."""

    first: int  # its drafts before these, in the whole job
    rows: list[int]  # that they are for


class Round(BaseModel):
    chunks: list[dict[str, Share]]
    earlier: dict[str, list[str]]  # some of each label's texts so far


def traits_of(row: int, vary: Mapping[str, Sequence[str]], stream: str) -> dict[str, str]:
    """Each list is dealt whole, in a new order every time, so values are even and no two lists go together."""
    traits = {}
    for name, values in vary.items():
        deal, place = divmod(row, len(values))
        traits[name] = Random(f"{stream}/{name}/{deal}").sample(values, len(values))[place]
    return traits


def next_chunks(labels: Mapping[str, LabelRows], batch_size: int, least: int = 0) -> list[dict[str, Share]]:
    """A round, for the labels that are furthest from their quotas. least: drafts, even if some must be surplus."""
    total = sum(each.quota for each in labels.values())
    unfinished = {label: each for label, each in labels.items() if each.lacking and not each.given_up}
    if not (lacking := sum(each.lacking for each in unfinished.values())):
        return []
    is_first = not any(each.drawn for each in labels.values())
    size = max(first_round(total, batch_size) if is_first else later_round(total, batch_size), least)
    # The rounds that remain are made equal, since a small last one would take nearly as long as a full one.
    room = size = math.ceil(lacking / max(1, round(lacking / size)))
    wanted: dict[str, list[int]] = {}
    for label, own in sorted(unfinished.items(), key=lambda each: -each[1].lacking / each[1].quota):
        if room > 0:
            rows = own.ask(max(_LEAST_DRAFTS, round(size * own.lacking / lacking)))
            wanted[label], room = rows * max(1, _LEAST_DRAFTS // len(rows), round(least / lacking)), room - len(rows)
    drafts = sum(map(len, wanted.values()))
    return _dealt(wanted, {label: labels[label].drawn for label in wanted}, chunks_for(drafts, total, batch_size))


def first_round(total: int, batch_size: int) -> int:
    return int(min(max(total * _FIRST_ROUND, min(_LEAST_ROUND, batch_size)), _MOST_FIRST_BATCHES * batch_size))


def later_round(total: int, batch_size: int) -> int:
    most = min(_MOST_BATCHES * batch_size, _MOST_DRAFTS_A_ROUND)
    return int(min(max(total * _LATER_ROUND, min(2 * _LEAST_ROUND, batch_size)), most))


def chunks_for(drafts: int, total: int, batch_size: int) -> int:
    """A power of two. A small batch is slow, so the workers that a job is cut for grow with the root of its batches."""
    width = min(_WIDEST, 2 ** round(math.log2(max(1, 2 * total / batch_size)) / 2))
    while width > 1 and drafts / width < max(_LEAST_DRAFTS, batch_size * _LEAST_SHARE_OF_A_BATCH):
        width //= 2
    return int(max(width, 2 ** math.ceil(math.log2(drafts / batch_size / _BATCHES_A_CHUNK))))


def _dealt(wanted: Mapping[str, list[int]], drawn: dict[str, int], count: int) -> list[dict[str, Share]]:
    """So many chunks of equal size, each with some of every label if there are enough."""
    blocks = []
    for label, rows in wanted.items():
        size = max(_LEAST_DRAFTS, math.ceil(len(rows) / count))
        blocks += [(at / len(rows), label, rows[at : at + size]) for at in range(0, len(rows), size)]
    drafts = [(label, row) for _, label, rows in sorted(blocks, key=lambda block: block[0]) for row in rows]
    chunks = []
    for at in range(count):
        by_label = defaultdict(list)
        for label, row in drafts[at * len(drafts) // count : (at + 1) * len(drafts) // count]:
            by_label[label].append(row)
        chunks.append({label: Share(drawn[label], rows) for label, rows in by_label.items()})
        drawn.update({label: drawn[label] + len(rows) for label, rows in by_label.items()})
    return list(filter(None, chunks))
