"""`pplm.synthesize`: a dataset from a description in this process, with no server, queue or database."""

import os
import warnings
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from hashlib import sha256
from importlib import import_module
from pathlib import Path
from typing import Any

from pplm.client import paths
from pplm.datasets.export.downloads import dataset_file
from pplm.errors import NotFound, quoted
from pplm.ingest.references import FilesRead, spec_files_read
from pplm.jobs.synthesize.dataset import build_synthesized
from pplm.jobs.synthesize.spec import NewSynthesizeJob, Synthesize, SynthesizeSpec, pin_chat_model
from pplm.jobs.synthesize.synthesizer import Synthesizer
from pplm.library import loaded_backbones
from pplm.spec import limits
from pplm.spec.datasets.dataset import Dataset, DatasetRow
from pplm.spec.parsing import check_plain, validate
from pplm.spec.sample import Sample


class SynthesizedDataset:
    """A dataset in memory: its `rows`, with the `report` and `warnings` that a job would give."""

    def __init__(self, about: Dataset, rows: list[DatasetRow]) -> None:
        self._about, self.rows, self.report, self.warnings = about, rows, about.report, about.warnings

    def __repr__(self) -> str:
        return f"<SynthesizedDataset {quoted(self._about.name)}: {self._about.labels}>"

    def __len__(self) -> int:
        return len(self.rows)

    def __iter__(self) -> Iterator[DatasetRow]:
        return iter(self.rows)

    def save(self, path: str | os.PathLike[str], *, split: str | None = None) -> None:
        """Write it as the path's extension says: .jsonl, .csv, .parquet, .zip, or none for a Hugging Face folder."""
        form = paths.DATASET_FORMATS[paths.checked_output(Path(path), paths.DATASET_FORMATS, "path")]
        with paths.whole_or_not_at_all(Path(path)) as file:
            file.writelines(dataset_file(self._about, form, split, self._pages))

    def _pages(self, split: str | None) -> Iterator[list[DatasetRow]]:
        rows = [row for row in self.rows if not split or row.split == split]
        return (rows[start : start + limits.PAGE] for start in range(0, len(rows), limits.PAGE))


def synthesize(spec: Mapping[str, Any], *, device: str = "auto", dtype: str = "auto") -> SynthesizedDataset:
    """The dataset of a `synthesize` job's `spec`, whose `file` and `test_file` are paths. The model stays loaded.

    Bad input raises InvalidInput, and whatever is not done as asked is a UserWarning too.
    """
    checked, read = _checked(spec)
    _import_sklearn()
    noted: list[str] = []

    def note(sentences: list[str]) -> None:
        for sentence in sentences:
            if sentence not in noted:
                noted.append(sentence)
                warnings.warn(sentence, stacklevel=3)

    note([*read.warnings, *checked.warnings()])
    backbone = loaded_backbones(device, dtype).for_spec(checked)
    synthesizer = Synthesizer(backbone, checked)
    note((plan := synthesizer.plan(_carry_on)).warnings)
    samples: list[Sample] = []
    while not synthesizer.is_done:
        chunk = synthesizer.draw(plan.batch_size, _carry_on)
        synthesizer.replay(chunk.record)
        samples += chunk.samples
        note(chunk.warnings)

    run_id = sha256(checked.model_dump_json(exclude={"test"}).encode()).hexdigest()[:32]  # in place of a job's id
    built = build_synthesized(checked, run_id, samples, synthesizer, _carry_on)
    note(built.warnings)
    resolved = backbone.provenance.resolved() | read.resolved
    resolved |= {"seed": checked.seed, "attributes": {}, "batch_size": plan.batch_size}
    about = built.about(checked, {run_id: resolved}) | {"warnings": noted}
    dataset = Dataset(id=run_id, job=run_id, created_at=datetime.now(UTC), **about)
    return SynthesizedDataset(dataset, [row for page in built.pages() for row in page])


def _checked(spec: Mapping[str, Any]) -> tuple[SynthesizeSpec, FilesRead]:
    """The spec with its files' rows, read and checked as the API would."""
    local: dict[str, Path] = {}

    def remember(path: Path, _: object) -> str:
        local[file_id := str(len(local))] = path
        return file_id

    def open_file(file_id: str) -> tuple[str, bytes]:
        if file_id not in local:
            raise NotFound("names an uploaded file, which only a server has. Give a path, or use pplm.Client.")
        return local[file_id].name, paths.read_bounded(local[file_id])

    check_plain(body := paths.with_uploads({"kind": "synthesize", "spec": spec}, remember, Path()))
    with spec_files_read(body["spec"], Synthesize.files, open_file) as read:
        checked = validate(NewSynthesizeJob, body).spec
    pin_chat_model(checked, None, ())
    return checked, read


def _import_sklearn() -> None:
    """Import scikit-learn, and take back the OpenMP variables that it adds to the host's environment."""
    before = set(os.environ)
    import_module("sklearn")
    for name in set(os.environ) - before:
        del os.environ[name]


def _carry_on() -> None:
    """Nothing cancels a call but its caller's own interrupt."""
