"""What the API, the store, the client and the CLI need to know of a kind of job."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, Literal, Protocol, TypeVar

from pplm.catalog.resolve import Pinned
from pplm.catalog.trained import TrainedModel, chosen_model
from pplm.errors import NotFound, invalid
from pplm.jobs.deployment import Deployment
from pplm.spec.datasets.dataset import Dataset
from pplm.spec.files import FileField
from pplm.spec.job import Job, Submitted, Table
from pplm.spec.resolved import Resolved

SpecT = TypeVar("SpecT")
Output = Literal["samples", "embeddings", "dataset", "metrics"]


@dataclass(frozen=True)
class Needs:
    """What a job needs in order to run, and what was learnt in finding that out."""

    model: str | None = None  # that a worker must have in PPLM_MODELS; None if any worker will do
    attributes: Mapping[str, Pinned] = field(default_factory=dict)
    jobs: Sequence[str] = ()  # that must end before it starts
    resolved: Resolved = field(default_factory=Resolved)
    warnings: Sequence[str] = ()


@dataclass(frozen=True)
class Accepted:
    """A job that has been admitted."""

    new: Submitted
    needs: Needs


class Kind(Generic[SpecT]):
    """A kind of job. Its spec has `total()`, the size of its work in `unit`s."""

    body: ClassVar[type[Submitted]] = Submitted  # of `POST /v1/jobs`, which has the kind's name and its spec
    files: ClassVar[Sequence[FileField]] = ()
    unit: ClassVar[str] = "samples"  # of its progress
    activity: ClassVar[str] = "working"  # a word for its progress bar
    output: ClassVar[Output] = "metrics"  # what `-o` writes; the metrics are the job's `result`
    stores_samples: ClassVar[bool] = False
    decodes: ClassVar[bool] = False  # so that its tokens count towards the deployment's metrics
    reads_jobs: ClassVar[bool] = False  # so that their progress is its own
    has_chunks: ClassVar[bool] = True  # or else its last step does all, so it pins no set-up and counts no progress
    fewest_to_time: ClassVar[int] = 1  # samples that a preview must make to project the whole job's time

    def admit(self, spec: SpecT, deployment: Deployment) -> Needs:
        """Refuse all that can be known to be wrong without loading a model, and write full names into the spec."""
        return Needs()

    def preview(self, spec: SpecT, samples: int) -> SpecT:
        """A spec with the same settings that makes about so many samples."""
        raise invalid("preview", "is for a job that generates text, and this kind does not. Remove it.")

    def summary(self, job: Job) -> Iterator[str | Table]:
        """The result of a job that has succeeded, as paragraphs and tables for a terminal."""
        return iter(())


def model_needs(
    model: str,
    version: int | None,
    attributes: Mapping[str, Pinned],
    resolved: Resolved,
    warnings: Sequence[str] = (),
) -> Needs:
    """The needs of a job that runs one model. A trained model has a `version`, and any worker can load it."""
    provenance = {key: pinned.provenance() for key, pinned in attributes.items()}
    resolved = {**resolved, "model": model, "attributes": provenance}
    if version is not None:
        resolved["model_version"] = version
    return Needs(model if version is None else None, attributes, resolved=resolved, warnings=warnings)


def named_dataset(deployment: Deployment, dataset_id: str, field: str) -> Dataset:
    try:
        return deployment.dataset(dataset_id)
    except NotFound as error:
        raise invalid(field, str(error)) from None


class _NamesAModel(Protocol):
    model: str
    revision: str | None


def pin_model(spec: _NamesAModel, deployment: Deployment) -> TrainedModel | None:
    """Write the model's full name and revision into the spec, and return its facts if it is a trained one."""
    spec.model, spec.revision, trained = chosen_model(spec.model, spec.revision, deployment.models, deployment.trained)
    return trained


def confusion_table(metrics: Mapping[str, Any]) -> Table:
    rows = ([label, *row] for label, row in zip(metrics["labels"], metrics["confusion_matrix"], strict=True))
    return [["true / predicted", *metrics["labels"]], *rows]
