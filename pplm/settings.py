"""The PPLM_* environment variables. An empty variable counts as unset."""

import os
import re
from pathlib import Path
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from platformdirs import user_data_path
from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from pplm.errors import quoted
from pplm.private_files import make_file, make_folder, restrict
from pplm.spec.fields import refuse
from pplm.spec.known_models import KNOWN_MODELS, full_name
from pplm.spec.parsing import validate

_SECRET = r"(whsec_)?([A-Za-z0-9+/]{4}){8,}([A-Za-z0-9+/]{2,3}={0,2})?"
# PPLM_HOME may be a folder that holds other things too, which are left as they are.
_OWN_FILES = "pplm.db*", "queue.db*", "runs", "runs/*", "workers", "workers/*", "workers/*/*.lock"
_ESCAPE = (
    "has a character that breaks the URL, most likely in its password. Escape it: write / as %2F, # as %23, @ as %40, "
    "? as %3F, ; as %3B, [ as %5B and ] as %5D. Python's urllib.parse.quote(password, safe='') escapes them all."
)


def _listed(value: str | tuple[str, ...]) -> list[str]:
    return [item.strip() for item in (value.split(",") if isinstance(value, str) else value) if item.strip()]


def _is_misread(url: str) -> bool:
    """Whether a library could take a part of the URL's password for its host, port or path, and so show it."""
    credentials = url.partition("://")[2].rpartition("@")[0]
    if url.startswith("sqlite"):
        return False
    if url.startswith("postgres"):  # which SQLAlchemy reads
        return bool(re.search("[/#@]", credentials.partition(":")[2]))
    try:
        _ = urlsplit(url).port
    except ValueError:
        return True
    return bool(re.search("[/#@?;]", credentials))


class Settings(BaseModel):
    model_config = ConfigDict(
        alias_generator=lambda name: f"PPLM_{name.upper()}", validate_by_name=True, hide_input_in_errors=True
    )

    home: Path = Field(default_factory=lambda: user_data_path("pplm", appauthor=False))
    database_url: str = Field(default="", repr=False)
    broker_url: str = Field(default="", repr=False)
    api_token: str | None = Field(default=None, repr=False)
    models: tuple[str, ...] = Field(default=tuple(KNOWN_MODELS), min_length=1)
    extra_models: tuple[str, ...] = ()
    device: str = "auto"
    dtype: str = "auto"
    threads: Annotated[int, Field(ge=1, le=1024)] | None = None
    remote_url: str | None = Field(default=None, repr=False)
    remote_key: str | None = Field(default=None, repr=False)
    remote_concurrency: int = Field(default=16, ge=1, le=512)
    lease_seconds: float = Field(default=30, ge=2, le=3600)
    stall_seconds: float = Field(default=300, ge=2, le=86_400)
    webhook_hosts: tuple[str, ...] = ()
    webhook_secret: str | None = Field(default=None, repr=False)
    log_format: Literal["auto", "json", "text"] = "auto"
    url: str | None = Field(default=None, repr=False)

    @classmethod
    def from_environment(cls) -> Self:
        return validate(cls, {name: value for name, value in os.environ.items() if name.startswith("PPLM_") and value})

    @field_validator("models", "extra_models", mode="before")
    @classmethod
    def _split_models(cls, names: str | tuple[str, ...]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(map(full_name, _listed(names))))

    @model_validator(mode="after")
    def _add_extra_models(self) -> Self:
        self.models = tuple(dict.fromkeys(self.models + self.extra_models))
        return self

    @field_validator("webhook_hosts", mode="before")
    @classmethod
    def _split_hosts(cls, hosts: str | tuple[str, ...]) -> tuple[str, ...]:
        listed = tuple(host.lower() for host in _listed(hosts))
        for host in listed:
            if not re.fullmatch(r"([a-z0-9_.-]+|\[[0-9a-f:.]+\])(:\d{1,5})?", host):
                raise refuse("", f"{quoted(host)} is no host. Write such as hooks.example, 10.0.0.5:9000 or [::1].")
        return listed

    @model_validator(mode="after")
    def _check_webhook_secret(self) -> Self:
        if self.webhook_hosts and not re.fullmatch(_SECRET, self.webhook_secret or ""):
            raise refuse(
                "PPLM_WEBHOOK_SECRET",
                "must be at least 24 bytes in base64 when PPLM_WEBHOOK_HOSTS is set. "
                "Make one with `echo whsec_$(openssl rand -base64 32)`.",
            )
        return self

    @model_validator(mode="after")
    def _check_urls(self) -> Self:
        self.home = self.home.expanduser().absolute()
        schemes = {
            "PPLM_DATABASE_URL": (self.database_url, ("postgresql://", "postgres://", "sqlite:///")),
            "PPLM_BROKER_URL": (self.broker_url, ("redis://", "rediss://")),
            "PPLM_URL": (self.url, ("http://", "https://")),
            "PPLM_REMOTE_URL": (self.remote_url, ("http://", "https://")),
        }
        for name, (url, allowed) in schemes.items():
            if url and not url.replace("+psycopg:", ":", 1).startswith(allowed):
                raise refuse(name, f"must start with {' or '.join(allowed)}, or be unset.")
            if url and _is_misread(url):
                raise refuse(name, _ESCAPE)
        for name, secret in {"PPLM_API_TOKEN": self.api_token, "PPLM_REMOTE_KEY": self.remote_key}.items():
            if secret and not (secret.isascii() and secret.isprintable()):
                raise refuse(name, "must be printable ASCII, since it travels in a header.")
        return self

    def in_home(self, name: str) -> Path:
        """A file in PPLM_HOME, which is made empty if there is none."""
        make_folder((path := self.private_home() / name).parent)
        return make_file(path)

    def private_home(self) -> Path:
        """PPLM_HOME, made if need be, with all that pplm keeps there closed to other users."""
        restrict(path for pattern in _OWN_FILES for path in self.home.glob(pattern))
        return make_folder(self.home)
