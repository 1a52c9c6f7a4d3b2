"""From a dataset's rows and the decisions on them, to its next version."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from pplm.datasets.building import Built, add_worth
from pplm.datasets.classifier import unpack_embeddings
from pplm.datasets.pool import Candidate
from pplm.datasets.report import make_report
from pplm.errors import NotFound, PplmError, invalid, quoted
from pplm.jobs.label.labelling import label_rows
from pplm.jobs.pipeline import Pipeline, Result, Step
from pplm.jobs.products import NewDataset
from pplm.jobs.revise_dataset.spec import RevisionSpec
from pplm.models.encoder import Encoder
from pplm.spec.datasets.dataset import Dataset
from pplm.spec.datasets.labels import meaning_of
from pplm.spec.datasets.review import changed, is_edited


class RevisionPipeline(Pipeline[RevisionSpec]):
    long_phases = ("finish",)

    def finish(self, step: Step) -> Result:
        spec = self.spec
        try:
            parent = step.deployment.dataset(spec.dataset)
            built = _revised(spec, parent, step)
        except NotFound:
            raise PplmError(f"Dataset {spec.dataset} has been deleted. Revise another.", "source_failed") from None
        about = built.about(spec, parent.sources) | {"spec": parent.spec | {"name": spec.name}}
        return Result(product=NewDataset(built, about, parent=parent.id, decisions=spec.decisions or ()))


def _revised(spec: RevisionSpec, parent: Dataset, step: Step) -> Built:
    """Every row that was not rejected keeps its id, its split and its place."""
    raise_if_cancelled, rows = step.raise_if_cancelled, []
    decisions = {each.row: each for each in spec.decisions or ()}
    removed: dict[Any, Counter[str]] = {label: Counter() for label in parent.labels}
    splits, ids, review = defaultdict(list), [], Counter(rejected=0, relabelled=0, edited=0)
    for row_id, row in step.deployment.rows(parent.id):
        raise_if_cancelled()
        if decision := decisions.pop(row_id, None):
            if decision.status == "rejected":
                removed[row.label]["rejected"] += 1
                review["rejected"] += 1
                continue
            label = decision.label or (None if decision.status == "undecided" else row.label)
            before, row = row, changed(row, label, decision.text)
            review.update(relabelled=int(row.label != before.label), edited=int(row.text != before.text))
        rows.append(Candidate(row.label, 0, row.prompt_id, row.text, row.model_dump_json(), row.split))
        splits[row.split].append(rows[-1])
        ids.append(row_id)
    if decisions:
        raise invalid("spec.decisions", f"name row {min(decisions)}, and the dataset has no such row. Remove it.")
    labelling, warnings = _label_again(rows, spec, parent, step) if parent.has_real_texts else ({}, [])
    report = make_report(rows, splits, removed, ["rejected"], {}, raise_if_cancelled)
    report |= {"has_sources": parent.report.get("has_sources", False), "review": dict(review), **labelling}
    report |= {name: parent.report[name] for name in ("privacy", "realism") if name in parent.report}
    emptied = [label for label, each in report["labels"].items() if parent.labels[label] and not each["rows"]]
    warnings += [f"No row of {quoted(name)} is left." for name in (*emptied, *sorted(parent.splits.keys() - splits))]
    built = Built(splits, report, warnings, rows, ids)
    if spec.test or "worth" in parent.report:
        meanings = parent.spec.get("labels") or {label: meaning_of(label) for label in parent.labels}
        meanings = meanings | {label: label for label in parent.labels if label not in meanings}
        add_worth(built, rows, meanings, spec.examples, spec.test, raise_if_cancelled)
    return built


def _label_again(
    candidates: Sequence[Candidate], spec: RevisionSpec, parent: Dataset, step: Step
) -> tuple[dict[str, Any], list[str]]:
    """Learn from the rows that were decided on, and label the others again."""
    rows, (source,) = [each.row() for each in candidates], parent.sources.values()
    encoder = Encoder(source["model"], source["model_revision"], step.backbones.device)
    embeddings = unpack_embeddings(step.deployment.embeddings(parent))[[row.index for row in rows]]
    edited = [at for at, row in enumerate(rows) if is_edited(row)]
    embeddings[edited] = encoder.embed([rows[at].text for at in edited], step.raise_if_cancelled)
    labelling, warnings = label_rows(rows, embeddings, parent.spec, spec.examples, encoder, step.raise_if_cancelled)
    for candidate, row in zip(candidates, rows, strict=True):
        candidate.label, candidate.packed = row.label, row.model_dump_json()
    return {"labelling": labelling}, warnings
