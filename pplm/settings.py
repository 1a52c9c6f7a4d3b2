"""The PPLM_* environment variables. An empty variable counts as unset."""

import os
from pathlib import Path
from typing import Annotated, Self

from platformdirs import user_data_path
from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from pplm.catalog.models import KNOWN_MODELS, full_name
from pplm.spec.fields import refuse
from pplm.spec.parsing import validate


class Settings(BaseModel):
    model_config = ConfigDict(alias_generator=lambda name: f"PPLM_{name.upper()}", validate_by_name=True)

    home: Path = Field(default_factory=lambda: user_data_path("pplm", appauthor=False))
    database_url: str = Field(default="", repr=False)
    broker_url: str = Field(default="", repr=False)
    api_token: str | None = Field(default=None, repr=False)
    models: tuple[str, ...] = Field(default=tuple(KNOWN_MODELS), min_length=1)
    device: str = "auto"
    dtype: str = "auto"
    cuda_graphs: bool = False
    threads: Annotated[int, Field(ge=1, le=1024)] | None = None
    lease_seconds: float = Field(default=30, ge=2, le=3600)
    url: str | None = None

    @classmethod
    def from_environment(cls) -> Self:
        return validate(cls, {name: value for name, value in os.environ.items() if name.startswith("PPLM_") and value})

    @field_validator("models", mode="before")
    @classmethod
    def _split_models(cls, names: str | tuple[str, ...]) -> tuple[str, ...]:
        listed = names.split(",") if isinstance(names, str) else names
        return tuple(dict.fromkeys(full_name(name.strip()) for name in listed if name.strip()))

    @model_validator(mode="after")
    def _check_urls(self) -> Self:
        self.home = self.home.expanduser().absolute()
        schemes = {
            "PPLM_DATABASE_URL": (self.database_url, ("postgresql://", "postgres://", "sqlite:///")),
            "PPLM_BROKER_URL": (self.broker_url, ("redis://", "rediss://")),
            "PPLM_URL": (self.url, ("http://", "https://")),
        }
        for name, (url, allowed) in schemes.items():
            if url and not url.replace("+psycopg:", ":", 1).startswith(allowed):
                raise refuse(name, f"must start with {' or '.join(allowed)}, or be unset for the embedded default.")
        if self.api_token and not (self.api_token.isascii() and self.api_token.isprintable()):
            raise refuse("PPLM_API_TOKEN", "must be printable ASCII, since it travels in a header.")
        return self

    def in_home(self, name: str) -> Path:
        """The path of a file in PPLM_HOME, whose folder is made if need be."""
        path = self.home / name
        path.parent.mkdir(parents=True, exist_ok=True)
        return path
