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


class WorkerStep(BaseModel):
    job: str
    phase: str = Field(description="`prepare`, `work` or `finish`.")
    chunk: int
    claimed_at: datetime | None


class LiveWorker(WorkerProfile):
    seen_at: datetime
    step: WorkerStep | None = Field(description="Null while it is idle.")
