"""The jobs and the samples that a stored dataset's rows were made of."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, Protocol

from pplm.catalog.resolve import Pinned
from pplm.datasets.sources import Source
from pplm.spec.datasets.dataset import Dataset, DatasetRow, LeftOut
from pplm.spec.datasets.edits import Edit
from pplm.spec.datasets.review import Decision, changed, is_edited
from pplm.spec.sample import Sample

Place = tuple[str, int]  # a sample's job and index


class Store(Protocol):
    def inputs(self, job_id: str) -> tuple[Any, Mapping[str, Pinned]]: ...

    def samples_at(self, places: Iterable[Place]) -> dict[Place, Sample]: ...

    def rows(self, dataset_id: str) -> Iterator[tuple[int, DatasetRow]]: ...

    def decisions(self, dataset_id: str) -> list[Decision]: ...


class Origins:
    def __init__(self, dataset: Dataset, store: Store) -> None:
        self._dataset, self._store = dataset, store

    @cached_property
    def inputs(self) -> dict[str, tuple[Any, Mapping[str, Pinned]]]:
        """Each job's spec and attributes."""
        return {job: self._store.inputs(job) for job in self._dataset.sources}

    @cached_property
    def sources(self) -> dict[str, Source]:
        """Its `generate` jobs, by id. Only a build has any."""
        is_built = self._dataset.kind == "build_dataset"
        return {job: Source(job, spec) for job, (spec, _) in self.inputs.items()} if is_built else {}

    def samples(self, rows: Sequence[DatasetRow]) -> dict[Place, Sample]:
        return self._store.samples_at((row.job, row.index) for row in rows)

    def edits(self, rows: Sequence[DatasetRow]) -> dict[Place, Edit]:
        """For each row, the change from what the model wrote to its text."""
        samples = self.samples(rows)
        return {
            (row.job, row.index): Edit(self._written(row.job, samples[row.job, row.index]), row.text) for row in rows
        }

    def taken_out(self) -> tuple[set[str], list[Edit]]:
        """The groups of the prompts whose rows some version's review has rejected or edited, and those edits."""
        decisions = {each.row: each for each in self._store.decisions(self._dataset.id)}
        rejected = [
            (each.job, each.sample) for each in map(LeftOut._make, self._dataset.left_out or ()) if each.is_barred
        ]
        edited, present = [], set[Place]()
        for at, row in self._store.rows(self._dataset.id) if decisions or self._dataset.parent else ():
            present.add((row.job, row.index))
            if (decision := decisions.get(at)) and decision.status == "rejected":
                rejected.append((row.job, row.index))
            if is_edited(row := changed(row, None, decision.text if decision else None)):
                edited.append(row)
        if not self._dataset.knows_left_out:  # so any sample that is no row may have been rejected
            every = ((job, index) for job, source in self.sources.items() for index in range(source.spec.total()))
            rejected += (place for place in every if place not in present)
        samples = self._store.samples_at([*rejected, *((row.job, row.index) for row in edited)])
        groups = {self.sources[job].groups[each.prompt_index] for (job, _), each in samples.items()}
        return groups, list(self.edits(edited).values())

    def _written(self, job: str, sample: Sample) -> str:
        if job not in self.sources:
            return sample.completion
        return self.sources[job].row_text(sample, sample.completion, self._dataset.spec["text_from"])
