"""`pplm.synthesize` and `pplm.label`: a dataset made in this process, with no server, queue or database."""

import os
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, cast

from pplm.client import paths
from pplm.datasets.export.downloads import dataset_file
from pplm.errors import quoted
from pplm.jobs.deployment import Deployment
from pplm.jobs.label.pipeline import LabelPipeline
from pplm.jobs.products import NewDataset
from pplm.jobs.synthesize.pipeline import SynthesizePipeline
from pplm.library.driver import Finished, admit_here, run_here
from pplm.library.generation import loaded_backbones
from pplm.spec import limits
from pplm.spec.datasets.dataset import Dataset, DatasetRow


class LocalDataset:
    """A dataset in memory: its `rows`, with the `report` and `warnings` that a job would give."""

    def __init__(self, about: Dataset, rows: list[DatasetRow], embeddings: bytes | None) -> None:
        self._about, self.rows, self.report, self.warnings = about, rows, about.report, about.warnings
        self._embeddings = embeddings or b""

    def __repr__(self) -> str:
        return f"<LocalDataset {quoted(self._about.name)}: {self._about.labels}>"

    def __len__(self) -> int:
        return len(self.rows)

    def __iter__(self) -> Iterator[DatasetRow]:
        return iter(self.rows)

    def save(self, path: str | os.PathLike[str], *, split: str | None = None) -> None:
        """Write it as the path's extension says: .jsonl, .csv, .parquet, .zip, or none for a Hugging Face folder."""
        form = paths.DATASET_FORMATS[paths.checked_output(Path(path), paths.DATASET_FORMATS, "path")]
        with paths.whole_or_not_at_all(Path(path)) as file:
            file.writelines(dataset_file(self._about, form, split, self._pages, embeddings=lambda _: self._embeddings))

    def _pages(self, split: str | None) -> Iterator[list[DatasetRow]]:
        rows = [row for row in self.rows if not split or row.split == split]
        return (rows[start : start + limits.PAGE] for start in range(0, len(rows), limits.PAGE))


def synthesize(spec: Mapping[str, Any], *, device: str = "auto", dtype: str = "auto") -> LocalDataset:
    """The dataset of a `synthesize` job's `spec`, whose `file` and `test_file` are paths. The model stays loaded.

    Bad input raises InvalidInput, and whatever is not done as asked is a UserWarning too.
    """
    job = admit_here("synthesize", spec, Deployment())
    return _dataset(run_here(SynthesizePipeline, job, loaded_backbones(device, dtype)))


def label(spec: Mapping[str, Any], *, device: str = "auto") -> LocalDataset:
    """The dataset of a `label` job's `spec`, whose `texts_file`, `file` and `test_file` are paths."""
    job = admit_here("label", spec, Deployment())
    return _dataset(run_here(LabelPipeline, job, loaded_backbones(device, "auto")))


def _dataset(done: Finished) -> LocalDataset:
    made = cast(NewDataset, done.product)
    about = {**made.about, "warnings": done.warnings}
    dataset = Dataset(id=done.id, job=done.id, created_at=datetime.now(UTC), **about)
    return LocalDataset(dataset, [row for page in made.built.pages() for row in page], made.embeddings)
