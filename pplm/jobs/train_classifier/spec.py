"""The `train_classifier` job, which makes a head to steer by."""

import secrets
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, Field, field_validator, model_validator

from pplm.errors import quoted, suggest
from pplm.jobs.deployment import Deployment
from pplm.jobs.kind import Kind, Needs, confusion_table, model_needs, pin_model
from pplm.spec import limits
from pplm.spec.attributes.references import AttributeName
from pplm.spec.datasets.examples import Example
from pplm.spec.fields import Name, refuse
from pplm.spec.files import FileField, FileInPlace, optional_in_schema
from pplm.spec.generation.generate import DEFAULT_MODEL, Revision
from pplm.spec.job import Job, Submitted, Table
from pplm.spec.known_models import check_adapter
from pplm.spec.model_options import AdapterOptions
from pplm.text.words import dedup_key


class ClassifierSpec(AdapterOptions):
    """Fits a linear head on the model's mean hidden state, and stores it as the next version of `name`."""

    model_config = ConfigDict(json_schema_extra=optional_in_schema("examples"))

    name: AttributeName
    model: Name = DEFAULT_MODEL
    revision: Revision = None
    file: FileInPlace = Field(default=None, exclude=True, description="In place of `examples`.")
    examples: list[Example] = Field(min_length=1, max_length=limits.EXAMPLES, fail_fast=True)
    class_weights: Literal["balanced", "none"] | dict[str, Annotated[float, Field(ge=0.001, le=1000)]] = Field(
        default="balanced", description="`balanced` makes every label count the same. In an object, the default is 1."
    )
    held_out: float = Field(default=0.2, ge=0.01, le=0.5, description="The share of each label to measure on.")
    seed: int = Field(default_factory=lambda: secrets.randbelow(2**53), ge=0, le=2**53 - 1)

    @field_validator("class_weights", mode="wrap")
    @classmethod
    def _one_error(cls, given: Any, check: Any) -> Any:
        try:
            return check(given)
        except ValueError:
            raise refuse("", 'must be "balanced", "none", or an object of weights from 0.001 to 1000.') from None

    @model_validator(mode="after")
    def _check_labels(self) -> Self:
        texts: dict[str, set[str]] = defaultdict(set)
        for example in self.examples:
            texts[example.label].add(dedup_key(example.text))
        if len(texts) < 2:
            raise refuse("examples", f"all have the label {quoted(self.examples[0].label)}. Add another label's.")
        if len(texts) > limits.LABELS:
            raise refuse("examples", f"have {len(texts):,} labels, and a head at most {limits.LABELS}. Merge some.")
        for at, example in enumerate(self.examples):
            if len(texts[example.label]) < 2:
                raise refuse(
                    f"examples[{at}].label",
                    f"{quoted(example.label)} has only this text, and needs one to learn from and one to hold out. "
                    f"Add more, or change it. {suggest(example.label, sorted(texts.keys() - {example.label}))}",
                )
        counts = Counter(text for own in texts.values() for text in own)
        if lost := next((label for label, own in texts.items() if all(counts[text] > 1 for text in own)), None):
            raise refuse("examples", f"give every text of {quoted(lost)} another label too. Add some of its own.")
        for label in self.class_weights if isinstance(self.class_weights, dict) else ():
            if label not in texts:
                raise refuse("class_weights", f"{quoted(label)} is no example's label. {suggest(label, texts)}")
        return self

    def labels(self) -> list[str]:
        return sorted({example.label for example in self.examples})

    def total(self) -> int:
        return len(self.examples)


class NewClassifierJob(Submitted):
    kind: Literal["train_classifier"]
    spec: ClassifierSpec


class TrainClassifier(Kind[ClassifierSpec]):
    body = NewClassifierJob
    files = (FileField("file", "examples", "labelled"),)
    unit = "examples"
    activity = "training"

    def admit(self, spec: ClassifierSpec, deployment: Deployment) -> Needs:
        trained = pin_model(spec, deployment)
        check_adapter(spec, spec.model, deployment.models, trained is not None)
        return model_needs(spec.model, trained.version if trained else None, {}, {"seed": spec.seed})

    def summary(self, job: Job) -> Iterator[str | Table]:
        result = job.result or {}
        yield (
            f"Stored {quoted(result['attribute'])}, version {result['version']}, for {job.resolved['model']}.\n"
            f"On {result['examples']['held_out']:,} held-out examples: accuracy {result['accuracy']:.3f}, "
            f"macro F1 {result['f1']:.3f}."
        )
        yield confusion_table(result)
