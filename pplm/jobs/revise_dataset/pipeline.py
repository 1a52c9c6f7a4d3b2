"""From a dataset's rows and the decisions on them, to its next version."""

from collections import Counter, defaultdict
from dataclasses import replace
from typing import Any

from pplm.datasets.building import Built, add_worth
from pplm.datasets.report import make_report
from pplm.errors import invalid, quoted
from pplm.jobs.label.labelling import label_rows
from pplm.jobs.pipeline import Pipeline, Result, Step
from pplm.jobs.products import NewDataset
from pplm.jobs.revise_dataset.spec import RevisionSpec
from pplm.jobs.versions import Parent
from pplm.models.encoder import Encoder
from pplm.spec.datasets.labels import meaning_of
from pplm.spec.datasets.review import Decision


class RevisionPipeline(Pipeline[RevisionSpec]):
    long_phases = ("finish",)

    def finish(self, step: Step) -> Result:
        spec, parent = self.spec, Parent.read(step.deployment, self.spec.dataset, self.spec.decisions or ())
        built, before = _revised(spec, parent, step), parent.dataset
        about = built.about(spec, before.sources) | parent.lineage(built.ids)
        about |= {"spec": before.spec | {"name": spec.name}}
        return Result(product=NewDataset(built, about, parent=before.id, decisions=parent.decisions))


def _revised(spec: RevisionSpec, version: Parent, step: Step) -> Built:
    """Every row that was not rejected keeps its id, its split and its place."""
    raise_if_cancelled, parent, rows = step.raise_if_cancelled, version.dataset, []
    if unknown := {each.row for each in version.decisions} - {each.id for each in version.rows}:
        raise invalid("spec.decisions", f"name row {min(unknown)}, and the dataset has no such row. Remove it.")
    removed: dict[Any, Counter[str]] = {label: Counter() for label in parent.labels}
    splits, review = defaultdict(list), Counter(rejected=0, relabelled=0, edited=0)
    for each in version.rows:
        raise_if_cancelled()
        if not each.reviewed_label:
            removed[each.label]["rejected"] += 1
            review["rejected"] += 1
            version.leave_out(each, is_barred=True)
            continue
        if each.decision:
            row = each.reviewed()
            review.update(relabelled=int(row.label != each.label), edited=int(row.text != each.completion))
            kept = Decision(row=each.decision.row, status="kept")  # so that nobody has to review it twice
            each = replace(each, label=row.label, completion=row.text, packed=row.model_dump_json(), decision=kept)
        rows.append(each)
        splits[each.split].append(each)
    labelling, warnings = {}, list[str]()
    if parent.has_real_texts:
        encoder, read = Encoder(*parent.encoder, step.backbones.device), step.deployment.embeddings
        labelling["labelling"], warnings = label_rows(
            rows, read, parent.spec, spec.examples, encoder, raise_if_cancelled
        )
    report = make_report(rows, splits, removed, ["rejected"], {}, raise_if_cancelled)
    report |= {"has_sources": parent.report.get("has_sources", False), "review": dict(review), **labelling}
    report |= {name: parent.report[name] for name in ("privacy", "masks", "realism") if name in parent.report}
    emptied = [label for label, each in report["labels"].items() if parent.labels[label] and not each["rows"]]
    warnings += [f"No row of {quoted(name)} is left." for name in (*emptied, *sorted(parent.splits.keys() - splits))]
    built = Built(splits, report, warnings, rows, [each.id or 0 for each in rows])
    if spec.test or "worth" in parent.report:
        meanings = parent.spec.get("labels") or {label: meaning_of(label) for label in parent.labels}
        meanings = meanings | {label: label for label in parent.labels if label not in meanings}
        add_worth(built, rows, meanings, spec.examples, spec.test, raise_if_cancelled)
    return built
