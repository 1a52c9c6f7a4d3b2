"""Making a dataset's next version, for every kind of job that does. Rows keep their ids, splits and decisions."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any, Self

from pplm.datasets.building import Built
from pplm.datasets.candidates import Candidate
from pplm.errors import NotFound, PplmError
from pplm.jobs.deployment import Deployment
from pplm.jobs.products import NewDataset
from pplm.spec.datasets.dataset import Dataset, LeftOut
from pplm.spec.datasets.review import Decision
from pplm.spec.fields import Request
from pplm.spec.resolved import Resolved


@dataclass
class Parent:
    """The version before, and its review as that stood when it was read."""

    dataset: Dataset
    rows: list[Candidate]  # as they were built, each with its decision
    decisions: Sequence[Decision]
    left_out: list[LeftOut]  # by it and by the versions before it
    renamed: Mapping[str, str] = field(default_factory=dict)  # the new version's names for its labels

    @classmethod
    def read(cls, deployment: Deployment, dataset_id: str, decisions: Sequence[Decision] | None = None) -> Self:
        """decisions: by default those stored."""
        dataset = extended_dataset(deployment, dataset_id)
        decisions = deployment.decisions(dataset_id) if decisions is None else decisions
        by_row = {each.row: each for each in decisions if each.status != "undecided"}
        rows = [
            Candidate(row.label, 0, row.prompt_id, row.text, row.model_dump_json(), row.split, "", at, by_row.get(at))
            for at, row in deployment.rows(dataset_id)
        ]
        return cls(dataset, rows, decisions, [LeftOut(*each) for each in dataset.left_out or ()])

    @classmethod
    def extended_by(cls, deployment: Deployment, job: Resolved) -> Self | None:
        return cls.read(deployment, job["extends"]) if "extends" in job else None

    def leave_out(self, gone: Candidate, is_barred: bool) -> None:
        row = gone.row()
        self.left_out.append(LeftOut(row.job, row.index, row.split, is_barred))

    def lineage(self, ids: Collection[int]) -> dict[str, Any]:
        """The fields of the new version's Dataset that later versions need. ids: those of its rows."""
        return {
            "left_out": self.left_out if self.dataset.knows_left_out else None,
            "next_row": max(self.first_new_id, max(ids) + 1),
        }

    @property
    def first_new_id(self) -> int:
        return max(self.dataset.next_row, (self.rows[-1].id or 0) + 1)


def extended_dataset(deployment: Deployment, dataset_id: str) -> Dataset:
    try:
        return deployment.dataset(dataset_id)
    except NotFound:
        raise PplmError(f"Dataset {dataset_id} has been deleted. Submit a new job.", "source_failed") from None


def new_version(
    parent: Parent | None, built: Built, spec: Request, sources: Mapping[str, Resolved], embeddings: bytes | None = None
) -> NewDataset:
    """The dataset of these rows. With a parent, its rows come first, in their old order."""
    if not parent:
        return NewDataset(built, built.about(spec, sources), embeddings)
    rows, new_ids = built.rows(), count(parent.first_new_id)
    by_id = {next(new_ids) if each.id is None else each.id: each for each in rows}
    built = replace(built, ids=(ids := sorted(by_id)), order=[by_id[at] for at in ids])
    added = sum(each.id is None for each in rows)
    built.report["extended"] = {"old": len(rows) - added, "new": added}
    if parent.left_out:
        back = {(row.job, row.index) for row in (each.row() for each in rows if each.id is None)}
        parent.left_out = [each for each in parent.left_out if (each.job, each.sample) not in back]
    about = built.about(spec, {**parent.dataset.sources, **sources}) | parent.lineage(ids)
    return NewDataset(built, about, embeddings, parent.dataset.id, parent.decisions, parent.renamed)
