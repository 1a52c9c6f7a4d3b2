"""All that a spec can name."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from pplm.catalog.resolve import AttributeStore, GivenAttributes, Pinned
from pplm.catalog.trained import TrainedModel
from pplm.errors import NotFound
from pplm.spec.datasets.dataset import Dataset, DatasetRow
from pplm.spec.datasets.review import Decision
from pplm.spec.files import StoredFile
from pplm.spec.job import Job
from pplm.spec.sample import Sample


@dataclass
class Deployment:
    """One with no database. `pplm.store.deployment` has a server's."""

    models: Collection[str] | None = None  # the pretrained models that it allows, or None for any
    trained: Sequence[TrainedModel] = ()  # every version of the generators that users have trained
    attributes: AttributeStore = field(default_factory=lambda: GivenAttributes(()))
    files: dict[str, StoredFile] = field(default_factory=dict)  # by id

    def open_file(self, file_id: str) -> StoredFile:
        if file_id not in self.files:
            raise NotFound("names an uploaded file, which only the API can read. Give a path, or use pplm.Client.")
        return self.files[file_id]

    # Only the kinds of job that need a server call the rest. Each raises NotFound for an unknown id.

    def job(self, job_id: str) -> Job:
        raise NotImplementedError

    def inputs(self, job_id: str) -> tuple[Any, Mapping[str, Pinned]]:
        """A job's spec and its attributes."""
        raise NotImplementedError

    def samples(self, job: Job) -> Iterator[list[Sample]]:
        """Pages of them, in index order."""
        raise NotImplementedError

    def samples_at(self, places: Iterable[tuple[str, int]]) -> dict[tuple[str, int], Sample]:
        """Samples by their job and index."""
        raise NotImplementedError

    def sources(self, job_id: str) -> dict[str, int]:
        """The jobs that a build reads, each with its round of top-ups, or 0."""
        raise NotImplementedError

    def dataset(self, dataset_id: str) -> Dataset:
        raise NotFound("names a stored dataset, which only the API can read. Use pplm.Client.")

    def datasets_named(self, name: str) -> Iterator[Dataset]:
        """Newest first."""
        raise NotImplementedError

    def rows(self, dataset_id: str) -> Iterator[tuple[int, DatasetRow]]:
        """A dataset's, by id and as they were before any review."""
        raise NotImplementedError

    def decisions(self, dataset_id: str) -> list[Decision]:
        raise NotImplementedError

    def embeddings(self, job_id: str) -> bytes:
        """Those of the texts that a `label` job was given."""
        raise NotImplementedError

    def is_served(self, model: str) -> bool:
        """Whether any live worker runs this pretrained model."""
        raise NotImplementedError
