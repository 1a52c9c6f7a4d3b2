"""The `synthesize` job, which makes a dataset from a description."""

import math
from collections.abc import Collection, Iterator, Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from pplm.catalog.trained import TrainedModel, chosen_model
from pplm.datasets.wording import dataset_summary
from pplm.datasets.worth import task_warnings
from pplm.errors import invalid, quoted, suggest
from pplm.jobs.deployment import Deployment
from pplm.jobs.extending import admit_extension, extension_pins
from pplm.jobs.kind import Kind, Needs, model_needs
from pplm.jobs.synthesize.growing import old_rows, real_texts_of
from pplm.jobs.versions import Parent
from pplm.spec import limits
from pplm.spec.constraints.rules import Constraints
from pplm.spec.datasets.dataset import Dataset
from pplm.spec.datasets.examples import FEWEST_TEXTS, different_texts
from pplm.spec.datasets.labels import listed
from pplm.spec.datasets.task import TASK_FILES, TaskSpec
from pplm.spec.fields import Label, Name, refuse
from pplm.spec.generation.generate import Revision
from pplm.spec.job import Job, Submitted, Table
from pplm.spec.known_models import KNOWN_MODELS, is_remote, pin_options
from pplm.spec.model_options import ModelOptions
from pplm.spec.resolved import Resolved

DEFAULT_CHAT_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
_Rows = Annotated[int, Field(ge=1, le=limits.SYNTHESIZED_ROWS)]
_Values = Annotated[list[Label], Field(min_length=1, max_length=limits.VARY_VALUES, fail_fast=True)]


class SynthesizeSpec(ModelOptions, TaskSpec):
    """Has a chat model write texts for each label, and makes a dataset of them."""

    per_label: _Rows | dict[Label, _Rows] = Field(
        default=100, description="Rows across all splits: one number, or a number for each label."
    )
    old_rows: dict[Label, Annotated[int, Field(ge=0)]] = Field(
        default={},
        exclude_if=lambda counts: not counts,
        description="Those of `extends` that count toward `per_label`. It is filled in at submission.",
    )
    mask: bool = Field(
        default=True,
        description="Keep the personal details of real texts out of the rows. False is for public ones.",
    )
    vary: dict[Label, _Values] = Field(
        default={},
        max_length=limits.VARY_LISTS,
        description="Named lists, each spread evenly over a label's rows and kept in their `metadata`.",
    )
    constraints: Constraints = Field(default_factory=Constraints)
    model: Name = Field(default=DEFAULT_CHAT_MODEL, description="A chat model.")
    revision: Revision = None
    batch_size: int | None = Field(default=None, ge=1, le=4096, description="Rows decoded together.")

    @field_validator("per_label", mode="wrap")
    @classmethod
    def _one_error(cls, given: Any, check: Any) -> Any:
        try:
            return check(given)
        except ValueError:
            most = f"{limits.SYNTHESIZED_ROWS:,}"
            raise refuse("", f"must be a whole number from 1 to {most}, or an object of one for each label.") from None

    @model_validator(mode="after")
    def _check_quotas(self) -> Self:
        if isinstance(self.per_label, dict):
            for label in self.per_label:
                if label not in self.meanings():
                    raise refuse("per_label", f"{quoted(label)} is not a label. {suggest(label, self.meanings())}")
            if lacking := [label for label in self.meanings() if label not in self.per_label]:
                raise refuse("per_label", f"has no number for {listed(lacking)}. Give one for each label.")
        if (total := self.total()) > limits.SYNTHESIZED_ROWS:
            raise refuse("per_label", f"makes {total:,} rows, and a job at most {limits.SYNTHESIZED_ROWS:,}. Lower it.")
        if total < len(self.splits) and not self.extends:
            raise refuse("splits", f"are more than the {total} rows. Raise per_label, or ask for fewer splits.")
        return self

    def quotas(self) -> dict[str, int]:
        """The rows that each label is to get, in the order of `labels`."""
        wanted = dict.fromkeys(self.meanings(), self.per_label) if isinstance(self.per_label, int) else self.per_label
        old = self.old_rows if self.extends else {}
        return {label: max(wanted[label] - old.get(label, 0), 0) for label in self.meanings()}

    def total(self) -> int:
        return sum(self.quotas().values())


class NewSynthesizeJob(Submitted):
    kind: Literal["synthesize"]
    spec: SynthesizeSpec


class Synthesize(Kind[SynthesizeSpec]):
    body = NewSynthesizeJob
    files = TASK_FILES
    unit = "rows"
    activity = "writing"
    output = "dataset"
    stores_samples = decodes = True

    def admit(self, spec: SynthesizeSpec, deployment: Deployment) -> Needs:
        pin_chat_model(spec, deployment.models, deployment.trained)
        if parent := admit_extension(spec, deployment, "synthesize"):
            _fit_to(parent, spec, deployment)
        resolved: Resolved = {"seed": spec.seed}
        return model_needs(spec.model, None, {}, resolved | extension_pins(parent), list(task_warnings(spec)))

    def preview(self, spec: SynthesizeSpec, samples: int) -> SynthesizeSpec:
        each = math.ceil(samples / len(spec.meanings()))
        quotas = {label: min(quota or 1, each) for label, quota in spec.quotas().items()}
        return spec.model_copy(update={"per_label": quotas, "old_rows": {}, "test": [], "splits": {"train": 1.0}})

    def summary(self, job: Job) -> Iterator[str | Table]:
        return dataset_summary(job.result or {}) if "preview_of" not in job.resolved else iter(())


def _fit_to(parent: Dataset, spec: SynthesizeSpec, deployment: Deployment) -> None:
    """Count the rows that the dataset has, take its real ones as texts, and pass over the seeds that it has used."""
    rows = Parent.read(deployment, parent.id).rows
    spec.old_rows = old_rows(rows)
    if parent.has_real_texts and not spec.texts:
        spec.texts = texts if different_texts(texts := real_texts_of(parent, rows)) >= FEWEST_TEXTS else []
    if not spec.total():
        least = min(spec.old_rows.values())
        raise invalid(
            "spec.per_label", f"counts the rows that it extends too, and so adds none. Raise it over {least:,}."
        )
    used = {each["seed"] for each in parent.sources.values()}
    while spec.seed in used:
        spec.seed = (spec.seed + 1) % 2**53


def pin_chat_model(spec: SynthesizeSpec, allowed: Collection[str] | None, trained: Sequence[TrainedModel]) -> None:
    """Write the model's full name into the spec, or refuse one that is known to follow no instruction."""
    if is_remote(spec.model):
        return _check_remote(spec, allowed)
    spec.model, spec.revision, own = chosen_model(spec.model, spec.revision, allowed, trained)
    pin_options(spec, spec.model, allowed, own is not None, has_chats=True)
    if own or (spec.model in KNOWN_MODELS and not KNOWN_MODELS[spec.model].chat):
        what = "is a trained generator, which has" if own else "has"
        fix = f"Use a chat model, such as {DEFAULT_CHAT_MODEL}."
        raise invalid("spec.model", f"{quoted(spec.model)} {what} no chat template to take a description. {fix}")
    return None


def _check_remote(spec: SynthesizeSpec, allowed: Collection[str] | None) -> None:
    if allowed is not None and spec.model not in allowed:
        others = f" {suggest(spec.model, names)}" if (names := list(filter(is_remote, allowed))) else ""
        raise invalid("spec.model", f"{quoted(spec.model)} is not in PPLM_MODELS. Add it to PPLM_EXTRA_MODELS.{others}")
    if field := next((name for name in ("revision", "adapter", "adapter_revision") if getattr(spec, name)), None):
        raise invalid(f"spec.{field}", "is for a local model, and a remote one is its server's to choose. Remove it.")
