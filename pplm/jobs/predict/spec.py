"""What a `predict` job takes."""

from collections.abc import Iterator
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from pplm.jobs.deployment import Deployment
from pplm.jobs.kind import Kind, Needs, named_dataset
from pplm.spec import limits
from pplm.spec.fields import Name, Request, refuse_blank
from pplm.spec.job import Job, Submitted, Table


class PredictSpec(Request):
    """Labels texts with the classifier that the dataset's export has, with its review as that stands."""

    dataset: Name = Field(description="Its id.")
    texts: list[Annotated[str, Field(max_length=limits.PROMPT_CHARACTERS), AfterValidator(refuse_blank)]] = Field(
        min_length=1, max_length=limits.PAGE, fail_fast=True
    )

    def total(self) -> int:
        return len(self.texts)


class NewPredictJob(Submitted):
    kind: Literal["predict"]
    spec: PredictSpec


class Predict(Kind[PredictSpec]):
    body = NewPredictJob
    unit = "texts"
    activity = "labelling"
    has_chunks = False

    def admit(self, spec: PredictSpec, deployment: Deployment) -> Needs:
        return Needs(resolved={"dataset": named_dataset(deployment, spec.dataset, "spec.dataset").id})

    def summary(self, job: Job) -> Iterator[str | Table]:
        result = job.result or {}
        rows = zip(result["predictions"], map(max, result["probabilities"]), strict=True)
        yield [["label", "confidence"], *map(list, rows)]
