"""A worker as it is reported."""

from datetime import datetime

from pydantic import BaseModel, Field


class WorkerProfile(BaseModel):
    name: str = Field(description="Its process id and host.")
    models: list[str] = Field(description="Those that it takes jobs for.")
    device: str
    device_name: str
    threads: int
    version: str
    dtype: str | None = Field(description="Its PPLM_DTYPE.")
    memory_bytes: int | None = Field(description="Of its device, or its share of that.")
    folders: dict[str, str] | None = Field(description="A fingerprint of each model that is a folder on its machine.")
    started_at: datetime | None = Field(description="Null if it is of an earlier release, and so takes no jobs.")


class WorkerStep(BaseModel):
    job: str
    phase: str = Field(description="`prepare`, `work` or `finish`.")
    chunk: int
    claimed_at: datetime | None


class Declined(BaseModel):
    job: str
    model: str | None
    code: str
    detail: str
    retry_at: datetime = Field(description="Until then it leaves the job, and perhaps the model, to other workers.")


class LiveWorker(WorkerProfile):
    seen_at: datetime
    step: WorkerStep | None = Field(description="Null while it is idle.")
    declined: list[Declined] = Field(description="The latest job that it has handed back, for each model.")
