"""What a `train_style` job takes."""

from collections.abc import Iterator
from random import Random
from typing import Literal, Self

from pydantic import ConfigDict, Field, model_validator

from pplm.errors import invalid, quoted
from pplm.jobs.deployment import Deployment
from pplm.jobs.kind import Kind, Needs, model_needs, pin_model
from pplm.spec.attributes.references import AttributeName
from pplm.spec.datasets.examples import FEWEST_TEXTS, TEXTS_FILE, OwnTexts, refuse_few_texts
from pplm.spec.fields import Name
from pplm.spec.files import FileInPlace, optional_in_schema
from pplm.spec.generation.generate import DEFAULT_MODEL, Revision
from pplm.spec.job import Job, Submitted, Table
from pplm.spec.known_models import check_adapter
from pplm.spec.model_options import AdapterOptions
from pplm.text.words import dedup_key

_MOST_READ = 256


class StyleSpec(AdapterOptions):
    """Fits the model's cache to some texts, and stores that as the next version of `name`."""

    model_config = ConfigDict(json_schema_extra=optional_in_schema("texts"))

    name: AttributeName
    model: Name = DEFAULT_MODEL
    revision: Revision = None
    texts_file: FileInPlace = Field(default=None, exclude=True, description="In place of `texts`.")
    texts: OwnTexts
    mask: bool = Field(default=True, description="Hide the texts' personal details. False is for public texts.")
    seed: int = Field(default=0, ge=0, le=2**53 - 1)

    @model_validator(mode="after")
    def _check_texts(self) -> Self:
        refuse_few_texts(self.texts, FEWEST_TEXTS)
        return self

    def read(self) -> list[str]:
        """The texts that the model reads: all different, and in random order."""
        different = [text for key, text in {dedup_key(each.text): each.text for each in self.texts}.items() if key]
        return Random(self.seed).sample(different, min(len(different), _MOST_READ))

    def total(self) -> int:
        return len(self.read())


class NewStyleJob(Submitted):
    kind: Literal["train_style"]
    spec: StyleSpec


class TrainStyle(Kind[StyleSpec]):
    body = NewStyleJob
    files = (TEXTS_FILE,)
    unit = "texts"
    activity = "training"

    def admit(self, spec: StyleSpec, deployment: Deployment) -> Needs:
        if pin_model(spec, deployment):
            cause = f"{quoted(spec.model)} is a trained generator, which takes no style"
            raise invalid("spec.model", f"{cause}. Use a pretrained model, such as {DEFAULT_MODEL}.")
        check_adapter(spec, spec.model, deployment.models, False)
        return model_needs(spec.model, None, {}, {"seed": spec.seed})

    def summary(self, job: Job) -> Iterator[str | Table]:
        result = job.result or {}
        yield (
            f"Stored {quoted(result['attribute'])}, version {result['version']}, for {job.resolved['model']}.\n"
            f"It was fitted to {result['texts']:,} texts. Personal details masked: {result['masked']:,}.\n"
            f"On {result['held_out']:,} more, the model's perplexity went from {result['plain_perplexity']:.1f} "
            f"to {result['perplexity']:.1f}."
        )
