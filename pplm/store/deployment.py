"""What a spec can name on a server."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

from pplm.catalog.resolve import Pinned
from pplm.jobs.deployment import Deployment
from pplm.spec.datasets.dataset import Dataset, DatasetRow
from pplm.spec.datasets.review import Decision
from pplm.spec.files import StoredFile
from pplm.spec.job import Job
from pplm.spec.sample import Sample
from pplm.store.database import Database
from pplm.store.queue import jobs, sources, workers
from pplm.store.results import datasets, files, review, samples
from pplm.store.results.attributes import StoredAttributes
from pplm.store.results.models import list_models


class StoredDeployment(Deployment):
    def __init__(self, database: Database, models: Collection[str] | None) -> None:
        super().__init__(models, list_models(database), StoredAttributes(database))
        self._database = database

    def open_file(self, file_id: str) -> StoredFile:
        return files.open_file(self._database, file_id)

    def job(self, job_id: str) -> Job:
        return jobs.get_job(self._database, job_id)

    def inputs(self, job_id: str) -> tuple[Any, Mapping[str, Pinned]]:
        return jobs.get_inputs(self._database, job_id)

    def samples(self, job: Job) -> Iterator[list[Sample]]:
        return samples.read_in_order(self._database, job.id, job.progress.total)

    def samples_at(self, places: Iterable[tuple[str, int]]) -> dict[tuple[str, int], Sample]:
        return samples.read_at(self._database, places)

    def sources(self, job_id: str) -> dict[str, int]:
        return sources.list_sources(self._database, job_id)

    def dataset(self, dataset_id: str) -> Dataset:
        return datasets.get_dataset(self._database, dataset_id)

    def datasets_named(self, name: str) -> Iterator[Dataset]:
        return datasets.datasets_named(self._database, name)

    def rows(self, dataset_id: str) -> Iterator[tuple[int, DatasetRow]]:
        return review.read_originals(self._database, dataset_id)

    def decisions(self, dataset_id: str) -> list[Decision]:
        return review.list_decisions(self._database, dataset_id)

    def embeddings(self, job_id: str) -> bytes:
        return datasets.read_embeddings(self._database, job_id)

    def is_served(self, model: str) -> bool:
        return any(model in each.models for each in workers.list_workers(self._database))
