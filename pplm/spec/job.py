"""A job as it is submitted, and as it is reported."""

from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, JsonValue

from pplm.errors import invalid, quoted, suggest
from pplm.kinds.classifier import ClassifierSpec
from pplm.kinds.dataset import DatasetSpec
from pplm.kinds.embed import EmbedSpec
from pplm.kinds.training import MaskedLmSpec, VaeSpec
from pplm.spec import limits
from pplm.spec.fields import Metadata, Name, Request
from pplm.spec.generate import GenerateSpec
from pplm.spec.parsing import validate

Status = Literal["queued", "running", "succeeded", "failed", "cancelled"]
ACTIVE: tuple[Status, ...] = ("queued", "running")

_EXAMPLE: JsonValue = {
    "spec": {
        "prompts": ["The lake", "The city"],
        "conditions": [{"name": "plain"}, {"name": "space", "attributes": [{"name": "space"}]}],
    }
}


class _Submitted(Request):
    name: Name | None = None
    metadata: Metadata = Field(default_factory=dict)
    priority: int = Field(default=0, ge=-1000, le=1000, description="Higher runs first.")
    webhook: str | None = Field(
        default=None,
        max_length=limits.URL_CHARACTERS,
        description="A URL to call when the job ends. Its host must be in the server's PPLM_WEBHOOK_HOSTS.",
    )


class NewJob(_Submitted):
    model_config = ConfigDict(json_schema_extra={"examples": [_EXAMPLE]})

    kind: Literal["generate"] = "generate"
    spec: GenerateSpec


class NewClassifierJob(_Submitted):
    kind: Literal["train_classifier"]
    spec: ClassifierSpec


class NewDatasetJob(_Submitted):
    kind: Literal["build_dataset"]
    spec: DatasetSpec


class NewVaeJob(_Submitted):
    kind: Literal["train_vae"]
    spec: VaeSpec


class NewMaskedLmJob(_Submitted):
    kind: Literal["train_masked_lm"]
    spec: MaskedLmSpec


class NewEmbedJob(_Submitted):
    kind: Literal["embed"]
    spec: EmbedSpec


AnyNewJob = NewJob | NewClassifierJob | NewDatasetJob | NewVaeJob | NewMaskedLmJob | NewEmbedJob
KINDS: dict[str, type[AnyNewJob]] = {
    "generate": NewJob,
    "train_classifier": NewClassifierJob,
    "build_dataset": NewDatasetJob,
    "train_vae": NewVaeJob,
    "train_masked_lm": NewMaskedLmJob,
    "embed": NewEmbedJob,
}
UNITS = {"train_classifier": "examples", "train_vae": "steps", "train_masked_lm": "steps"}  # else samples
MAKE_SAMPLES = ("generate", "embed")
_TRAINING = '"train_classifier", "train_vae" or "train_masked_lm"'
_TELLTALES = {"examples": _TRAINING, "file": _TRAINING, "jobs": '"build_dataset"'}


def parse_job(body: Any) -> AnyNewJob:
    """For a body that has passed `check_plain`."""
    kind, spec = (body.get("kind"), body.get("spec")) if isinstance(body, dict) else (None, None)
    for field, meant in _TELLTALES.items() if kind is None and isinstance(spec, dict) else ():
        if field in (spec or ()) and "conditions" not in (spec or ()):
            raise invalid("kind", f'is "generate" by default, which takes no {field}. Add "kind": {meant}.')
    if kind is not None and str(kind) not in KINDS:
        raise invalid("kind", f"{quoted(str(kind))} is no kind of job. {suggest(str(kind), KINDS)}")
    model: Any = KINDS[kind or "generate"]
    new: AnyNewJob = validate(model, body)
    return new


class Progress(BaseModel):
    done: int
    total: int
    unit: str
    eta_seconds: float | None


class BadField(BaseModel):
    field: str
    message: str


class Failure(BaseModel):
    code: str = Field(description="Stable, for programs.")
    detail: str = Field(description="What went wrong and what to change.")
    errors: list[BadField] = []


class WebhookCall(BaseModel):
    status: Literal["pending", "delivered", "failed"]
    attempts: int
    error: str | None = Field(description="Of the last attempt.")


class Job(BaseModel):
    id: str
    kind: str
    name: str | None
    metadata: dict[str, Any]
    priority: int
    status: Status
    waiting: str | None = Field(default=None, description="Why no live worker can take it now; null if one can.")
    progress: Progress
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None
    cancel_requested_at: datetime | None
    error: Failure | None
    warnings: list[str] = Field(description="Whatever was not done as asked.")
    resolved: dict[str, Any] = Field(description="Provenance: what is needed to repeat the job.")
    result: dict[str, Any] | None
    curve: list[dict[str, int | float]] | None = Field(default=None, description="Of a generator's training so far.")
    webhook: str | None = None
    webhook_call: WebhookCall | None = Field(default=None, description="For the last time that the job ended.")
