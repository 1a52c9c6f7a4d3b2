"""The jobs and the samples that a stored dataset's rows were made of."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property

from pplm.datasets.sources import Source
from pplm.spec.datasets.dataset import Dataset, DatasetRow
from pplm.spec.datasets.edits import Edit
from pplm.spec.generation.generate import GenerateSpec
from pplm.spec.sample import Sample

Place = tuple[str, int]  # a sample's job and index


class Origins:
    def __init__(
        self, dataset: Dataset, spec: Callable[[str], GenerateSpec], fetch: Callable[[str, Sequence[int]], list[Sample]]
    ) -> None:
        self._dataset, self._spec, self._fetch = dataset, spec, fetch

    @cached_property
    def sources(self) -> dict[str, Source]:
        """Its `generate` jobs, by id. A synthesized dataset has none."""
        jobs = () if "about" in self._dataset.spec else self._dataset.sources
        return {job: Source(job, self._spec(job)) for job in jobs}

    def samples(self, rows: Sequence[DatasetRow]) -> dict[Place, Sample]:
        indexes = defaultdict(list)
        for row in rows:
            indexes[row.job].append(row.index)
        return {(job, each.index): each for job, own in indexes.items() for each in self._fetch(job, own)}

    def edits(self, rows: Sequence[DatasetRow]) -> dict[Place, Edit]:
        """For each row, the change from what the model wrote to its text."""
        samples = self.samples(rows)
        return {
            (row.job, row.index): Edit(self._written(row.job, samples[row.job, row.index]), row.text) for row in rows
        }

    def _written(self, job: str, sample: Sample) -> str:
        if job not in self.sources:
            return sample.completion
        return self.sources[job].row_text(sample, sample.completion, self._dataset.spec["text_from"])
