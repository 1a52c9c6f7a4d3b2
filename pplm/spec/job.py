"""A job as it is submitted, and as it is reported."""

from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, JsonValue

from pplm.spec import limits
from pplm.spec.fields import Metadata, Name, Request
from pplm.spec.generation.generate import GenerateSpec
from pplm.spec.resolved import Resolved

Status = Literal["queued", "running", "succeeded", "failed", "cancelled"]
Phase = Literal["prepare", "work", "finish"]  # of a pipeline's `plan`, `run` and `finish`
ACTIVE: tuple[Status, ...] = ("queued", "running")
Priority = Annotated[int, Field(ge=-1000, le=1000, description="Higher runs first.")]

_EXAMPLE: JsonValue = {
    "spec": {
        "prompts": ["The lake", "The city"],
        "conditions": [{"name": "plain"}, {"name": "space", "attributes": [{"name": "space"}]}],
    }
}


class Submitted(Request):
    """The body of `POST /v1/jobs`. Each kind of job narrows `kind` and `spec`."""

    name: Name | None = None
    metadata: Metadata = Field(default_factory=dict)
    priority: Priority = 0
    webhook: str | None = Field(
        default=None,
        max_length=limits.URL_CHARACTERS,
        description="A URL to call when the job ends. Its host must be in the server's PPLM_WEBHOOK_HOSTS.",
    )
    kind: str
    spec: Any


class NewJob(Submitted):
    model_config = ConfigDict(json_schema_extra={"examples": [_EXAMPLE]})

    kind: Literal["generate"] = "generate"
    spec: GenerateSpec


class Checked(BaseModel):
    """What a job would be, if it were submitted."""

    kind: str
    total: int
    unit: str
    warnings: list[str]
    resolved: Resolved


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
    behind: list[str] = Field(default=[], description="The first jobs that it waits behind, if every worker is busy.")
    progress: Progress
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None
    cancel_requested_at: datetime | None
    error: Failure | None
    warnings: list[str] = Field(description="Whatever was not done as asked.")
    resolved: Resolved
    result: dict[str, Any] | None
    curve: list[dict[str, int | float]] | None = Field(default=None, description="Of a generator's training so far.")
    webhook: str | None = None
    webhook_call: WebhookCall | None = Field(default=None, description="For the last time that the job ended.")


Table = list[list[Any]]  # its header first
