"""What a `label` job takes."""

from collections.abc import Iterator
from typing import Any, Literal

from pydantic import ConfigDict, model_validator

from pplm.datasets.wording import dataset_summary
from pplm.datasets.worth import task_warnings
from pplm.jobs.deployment import Deployment
from pplm.jobs.extending import admit_extension, extension_pins
from pplm.jobs.kind import Kind, Needs
from pplm.jobs.synthesize.spec import SynthesizeSpec
from pplm.spec.datasets.examples import FEWEST_TEXTS, OwnTexts
from pplm.spec.datasets.task import TASK_FILES, TaskSpec
from pplm.spec.files import optional_in_schema
from pplm.spec.job import Job, Submitted, Table
from pplm.spec.resolved import Resolved


class LabelSpec(TaskSpec):
    """Gives each text one of the labels, and makes a dataset of them. A task's fields for `synthesize` are ignored."""

    model_config = ConfigDict(json_schema_extra=optional_in_schema("texts"))

    texts: OwnTexts

    @model_validator(mode="before")
    @classmethod
    def _ignore_synthesis(cls, data: Any) -> Any:
        """So that one task's file serves both commands."""
        foreign = SynthesizeSpec.model_fields.keys() - cls.model_fields.keys()
        return {name: data[name] for name in data if name not in foreign} if isinstance(data, dict) else data

    def fewest_texts(self) -> int:
        return max(FEWEST_TEXTS, len(self.labels), len(self.splits))

    def total(self) -> int:
        return len(self.texts)


class NewLabelJob(Submitted):
    kind: Literal["label"]
    spec: LabelSpec


class LabelTexts(Kind[LabelSpec]):
    body = NewLabelJob
    files = TASK_FILES
    unit = "texts"
    activity = "labelling"
    output = "dataset"

    def admit(self, spec: LabelSpec, deployment: Deployment) -> Needs:
        resolved: Resolved = {"seed": spec.seed, "attributes": {}}
        return Needs(
            resolved=resolved | extension_pins(admit_extension(spec, deployment, "label")),
            warnings=list(task_warnings(spec)),
        )

    def summary(self, job: Job) -> Iterator[str | Table]:
        return dataset_summary(job.result or {})
