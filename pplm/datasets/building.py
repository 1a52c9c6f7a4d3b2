"""From a pool that has all the samples it will get, to a dataset's rows and report."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from random import Random
from typing import Any

from pplm.datasets.pool import Pool
from pplm.datasets.report import make_report
from pplm.datasets.splits import Splits, split, split_warnings
from pplm.errors import PplmError, quoted
from pplm.kinds.dataset import DatasetRow
from pplm.spec import limits


@dataclass(frozen=True)
class Built:
    splits: Splits
    report: dict[str, Any]
    warnings: list[str]

    def pages(self) -> Iterator[list[DatasetRow]]:
        """Each is from one split."""
        for name, rows in self.splits.items():
            for start in range(0, len(rows), limits.PAGE):
                yield [each.row(name) for each in rows[start : start + limits.PAGE]]


def build(pool: Pool, stopped: dict[str, str], check: Callable[[], None]) -> Built:
    """stopped: why each label that is short of `per_label` gets no more."""
    spec, counts, draw = pool.spec, pool.counts(), Random(pool.spec.seed)
    warnings = [
        f"{quoted(label)} has {counts[label]:,} of {spec.per_label:,} rows: {why}. Samples lost: {pool.losses(label)}."
        for label, why in stopped.items()
    ] or [f"{quoted(label)} has no rows. Samples lost: {pool.losses(label)}." for label in counts if not counts[label]]
    pool.cut_to_quota(draw)
    if not pool.candidates:
        raise PplmError(f"No row is left. {' '.join(warnings[:5])} Ease the filters, and build again.", "empty_dataset")
    splits = split(spec, pool.candidates, draw)
    return Built(splits, make_report(pool, splits, stopped, check), [*warnings, *split_warnings(spec, splits)])
