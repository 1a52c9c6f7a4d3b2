"""The `revise_dataset` job, which makes the next version of a dataset from the decisions on its rows."""

from collections.abc import Iterator
from typing import Literal, Self

from pydantic import Field, model_validator

from pplm.datasets.wording import dataset_summary
from pplm.datasets.worth import overlap_warnings, unseen
from pplm.errors import invalid
from pplm.jobs.deployment import Deployment
from pplm.jobs.kind import Kind, Needs, named_dataset
from pplm.spec import limits
from pplm.spec.datasets.build import TEST_FILE, TestRows, check_test
from pplm.spec.datasets.examples import Example
from pplm.spec.datasets.review import Decision, check_labels
from pplm.spec.fields import Name, Request, refuse_repeats
from pplm.spec.files import FileInPlace
from pplm.spec.job import Job, Submitted, Table


class RevisionSpec(Request):
    """Makes a dataset of another's rows, without those that were rejected and with the new labels and texts."""

    dataset: Name = Field(description="Its id.")
    name: Name | None = Field(default=None, description="By default the same.")
    decisions: list[Decision] | None = Field(
        default=None, max_length=limits.DATASET_SAMPLES, fail_fast=True, description="By default those stored."
    )
    test_file: FileInPlace = Field(default=None, exclude=True, description="In place of `test`.")
    test: TestRows = Field(default=[])
    examples: list[Example] = Field(
        default=[],
        max_length=limits.SYNTHESIS_EXAMPLES,
        fail_fast=True,
        description="For the worth's baseline. These and `test` are by default those of the dataset's own job.",
    )

    @model_validator(mode="after")
    def _check(self) -> Self:
        refuse_repeats((str(each.row) for each in self.decisions or ()), "decisions[{}].row")
        return self

    def total(self) -> int:
        return len(self.decisions or ())


class NewRevisionJob(Submitted):
    kind: Literal["revise_dataset"]
    spec: RevisionSpec


class ReviseDataset(Kind[RevisionSpec]):
    body = NewRevisionJob
    files = (TEST_FILE,)
    unit = "decisions"
    activity = "revising"
    output = "dataset"
    has_chunks = False

    def admit(self, spec: RevisionSpec, deployment: Deployment) -> Needs:
        """The decisions are written into the spec. Those made while the job runs start the new version's review."""
        dataset = named_dataset(deployment, spec.dataset, "spec.dataset")
        spec.name = spec.name or dataset.name
        follows_review = spec.decisions is None
        spec.decisions = deployment.decisions(dataset.id) if spec.decisions is None else spec.decisions
        check_labels(spec.decisions, dataset, "spec.decisions")
        if sum(each.status == "rejected" for each in spec.decisions) >= dataset.rows:
            raise invalid("spec.decisions", "reject every row. Keep some.")
        earlier, _ = deployment.inputs(dataset.job)
        spec.examples = spec.examples or getattr(earlier, "examples", [])
        if spec.test and not unseen(spec.test, spec.examples):
            raise invalid(
                "spec.test", "holds only the examples, which the rows were written to be like. Give other real rows."
            )
        spec.test = spec.test or earlier.test
        for field, rows in (("spec.test", spec.test), ("spec.examples", spec.examples)):
            check_test(rows, list(dataset.labels), field)
        warnings = list(overlap_warnings(spec.test, spec.examples))
        return Needs(resolved={"dataset": dataset.id, "follows_review": follows_review}, warnings=warnings)

    def summary(self, job: Job) -> Iterator[str | Table]:
        return dataset_summary(job.result or {})
