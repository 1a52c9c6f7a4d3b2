"""From a pool that has all the samples it will get, to a dataset's rows and report."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from random import Random
from typing import Any

from pplm.datasets.candidates import Candidate
from pplm.datasets.pool import STEPS, Pool, losses
from pplm.datasets.report import make_report
from pplm.datasets.splits import Splits, split, split_warnings
from pplm.datasets.worth import Labelled, measure_worth, overlap_warnings, unseen
from pplm.errors import PplmError, quoted
from pplm.spec import limits
from pplm.spec.datasets.dataset import DatasetRow
from pplm.spec.datasets.examples import Example
from pplm.spec.datasets.labels import listed, meaning_of
from pplm.spec.fields import Request
from pplm.spec.resolved import Resolved


@dataclass(frozen=True)
class Built:
    splits: Splits
    report: dict[str, Any]
    warnings: list[str]
    order: Sequence[Candidate] = ()  # its rows, unless they go split by split
    ids: Sequence[int] = ()  # of its rows in order, unless they count from 0

    def rows(self) -> Sequence[Candidate]:
        return self.order or [each for own in self.splits.values() for each in own]

    def pages(self) -> Iterator[list[DatasetRow]]:
        rows = self.rows()
        for start in range(0, len(rows), limits.PAGE):
            yield [each.row() for each in rows[start : start + limits.PAGE]]

    def about(self, spec: Request, sources: Mapping[str, Resolved]) -> dict[str, Any]:
        """The fields of its Dataset. The user's real texts are left out, since they would be published with it."""
        fields = spec.model_dump(exclude={"examples", "test", "texts", "decisions", "old_rows"})
        return {
            "name": fields["name"],
            "rows": self.report["rows"],
            "labels": {label: each["rows"] for label, each in self.report["labels"].items()},
            "splits": self.report["splits"],
            "spec": fields,
            "sources": sources,
            "report": self.report,
            "warnings": self.warnings,
        }


def build(pool: Pool, stopped: dict[str, str], raise_if_cancelled: Callable[[], None]) -> Built:
    """Cut the pool to its quotas, split it and report on it. stopped: why each short label gets no more."""
    spec, quotas, draw = pool.spec, pool.quotas(pool.spec.per_label), Random(pool.spec.seed)
    counts = {label: own.total() for label, own in quotas.items()}
    stopped = {label: why for label, why in stopped.items() if counts[label] < (spec.per_label or 0)}
    warnings = [
        f"{quoted(label)} has {counts[label]:,} of {spec.per_label:,} rows: {why}. "
        f"Samples lost: {losses(pool.removed[label])}."
        for label, why in stopped.items()
    ] or [
        f"{quoted(label)} has no rows. Samples lost: {losses(pool.removed[label])}."
        for label in counts
        if not counts[label]
    ]
    for label, own in quotas.items():
        if own and (lacking := [each for each in pool.strata[label] if not own[each]]) and spec.balance_by:
            warnings.append(f"{quoted(label)} has no row whose {quoted(spec.balance_by)} is {listed(lacking)}.")
    pool.cut_to_quota(draw)
    if not pool.candidates:
        raise PplmError(f"No row is left. {' '.join(warnings[:5])} Ease the filters, and build again.", "empty_dataset")
    splits = split(spec.splits, spec.split_by, pool.candidates, draw, pool.homes)
    sources = [*pool.earlier, *pool.sources]
    report = make_report(pool.candidates, splits, pool.removed, STEPS, stopped, raise_if_cancelled, sources)
    built = Built(splits, report, [*warnings, *split_warnings(spec.splits, spec.split_by, splits)])
    if spec.test:
        add_worth(
            built,
            pool.candidates,
            {label: meaning_of(label) for label in pool.strata},
            [],
            spec.test,
            raise_if_cancelled,
        )
    return built


def add_worth(
    built: Built,
    candidates: Sequence[Candidate],
    meanings: Mapping[str, str],
    examples: Sequence[Example],
    test: Sequence[Example],
    raise_if_cancelled: Callable[[], None],
) -> None:
    """Put the worth of its reviewed rows into the report, or else a warning of why it has none."""
    rows = []
    for each in candidates:
        raise_if_cancelled()
        if each.reviewed_label:
            rows.append(Labelled(each.reviewed().text, each.reviewed_label))
    fresh = unseen(test, examples)
    built.warnings.extend([*overlap_warnings(test, examples), *overlap_warnings(fresh, rows, "rows of the dataset")])
    if not (fresh := unseen(fresh, rows)) and test:
        return
    if worth := measure_worth(rows, meanings, examples, fresh, raise_if_cancelled):
        built.report["worth"] = worth
    else:
        built.warnings.append("Too few labels have rows for a classifier to learn from, so the worth is not measured.")
