"""From a dataset's rows and the decisions on them, to its next version."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from typing import Any

from pplm.datasets.building import Built, add_worth
from pplm.datasets.pool import Candidate
from pplm.datasets.report import make_report
from pplm.errors import NotFound, PplmError, invalid, quoted
from pplm.jobs.pipeline import Pipeline, Result, Step
from pplm.jobs.products import NewDataset
from pplm.jobs.revise_dataset.spec import RevisionSpec
from pplm.spec.datasets.dataset import Dataset, DatasetRow
from pplm.spec.datasets.labels import meaning_of
from pplm.spec.datasets.review import changed


class RevisionPipeline(Pipeline[RevisionSpec]):
    long_phases = ("finish",)

    def finish(self, step: Step) -> Result:
        spec = self.spec
        try:
            parent = step.deployment.dataset(spec.dataset)
            built = _revised(spec, parent, step.deployment.rows(parent.id), step.raise_if_cancelled)
        except NotFound:
            raise PplmError(f"Dataset {spec.dataset} has been deleted. Revise another.", "source_failed") from None
        about = built.about(spec, parent.sources) | {"spec": parent.spec | {"name": spec.name}}
        return Result(product=NewDataset(built, about, parent.id, spec.decisions or ()))


def _revised(
    spec: RevisionSpec, parent: Dataset, rows: Iterable[tuple[int, DatasetRow]], raise_if_cancelled: Callable[[], None]
) -> Built:
    """Every row that was not rejected keeps its id, its split and its place. rows: the parent's, by id."""
    decisions = {each.row: each for each in spec.decisions or ()}
    removed: dict[Any, Counter[str]] = {label: Counter() for label in parent.labels}
    splits, ids, review = defaultdict(list), [], Counter(rejected=0, relabelled=0, edited=0)
    for row_id, row in rows:
        raise_if_cancelled()
        if decision := decisions.pop(row_id, None):
            if decision.status == "rejected":
                removed[row.label]["rejected"] += 1
                review["rejected"] += 1
                continue
            before, row = row, changed(row, decision.label, decision.text)
            review.update(relabelled=int(row.label != before.label), edited=int(row.text != before.text))
        splits[row.split].append(Candidate(row.label, 0, row.prompt_id, row.text, row.model_dump_json()))
        ids.append(row_id)
    if decisions:
        raise invalid("spec.decisions", f"name row {min(decisions)}, and the dataset has no such row. Remove it.")
    candidates = [each for own in splits.values() for each in own]
    report = make_report(candidates, splits, removed, ["rejected"], {}, raise_if_cancelled)
    report |= {"has_sources": parent.report.get("has_sources", False), "review": dict(review)}
    report |= {"privacy": parent.report["privacy"]} if "privacy" in parent.report else {}
    emptied = [label for label, each in report["labels"].items() if parent.labels[label] and not each["rows"]]
    warnings = [f"No row of {quoted(name)} is left." for name in (*emptied, *sorted(parent.splits.keys() - splits))]
    built = Built(splits, report, warnings, ids)
    if spec.test or "worth" in parent.report:
        meanings = parent.spec.get("labels") or {label: meaning_of(label) for label in parent.labels}
        add_worth(built, candidates, meanings, spec.examples, spec.test, raise_if_cancelled)
    return built
