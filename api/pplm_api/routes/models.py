"""The models that jobs may name."""

from datetime import datetime
from io import BytesIO
from itertools import groupby
from typing import Any, Literal

from flask import Response, send_file
from pydantic import BaseModel, Field

from pplm.catalog.trained import FILE_NAME
from pplm.errors import NotFound, quoted
from pplm.spec.generation.generate import DEFAULT_MODEL
from pplm.spec.known_models import KNOWN_MODELS, SHORT_NAMES, can_generate
from pplm.store.database import Database
from pplm.store.results import models
from pplm.store.results.models import StoredModel
from pplm_api.operations import Query, Routes
from pplm_api.services import services

routes = Routes("models", "/v1/models")
_BYTES = "application/octet-stream"


class ModelExportQuery(Query):
    version: int | None = Field(default=None, ge=1, description="By default the newest.")


class ModelVersion(BaseModel):
    version: int
    revision: str = Field(description="For a job's `revision`.")
    created_at: datetime
    metrics: dict[str, Any]
    tasks: list[str]
    labels: list[str]


class LanguageModel(BaseModel):
    name: str
    kind: Literal["pretrained", "vae", "masked_lm"] = "pretrained"
    aliases: list[str] = []
    default: bool = Field(default=False, description="Whether a job that names no model gets this one.")
    can_generate: bool = Field(description="False for a masked model that has not been trained to.")
    chat: bool | None = Field(default=False, description="Whether it is a chat model; null if only a worker knows.")
    multilingual: bool | None = Field(default=None, description="False if it is known to write only English.")
    context_length: int | None = Field(description="In tokens; null if only a worker can know.")
    tasks: list[str] = Field(description="The default first.")
    labels: list[str] = Field(default=[], description="For a condition's `target_label`.")
    versions: list[ModelVersion] = Field(default=[], description="Oldest first. The other fields are of the last.")


class LanguageModelList(BaseModel):
    items: list[LanguageModel]


@routes.get("")
def list_models(database: Database) -> LanguageModelList:
    """List the models in PPLM_MODELS, and then the trained ones"""
    stored = groupby(models.list_models(database), lambda each: each.name)
    items = [*map(_pretrained, services().settings.models), *(_trained(list(versions)) for _, versions in stored)]
    return LanguageModelList(items=items)


@routes.get("/<name>/export", returns=[_BYTES])
def export_model(database: Database, name: str, query: ModelExportQuery) -> Response:
    """Download a trained model's file. `pplm.generate` takes the folder that holds it."""
    version = query.version
    found = [each for each in models.list_models(database) if each.name == name and version in (None, each.version)]
    if not (content := found and models.read_model(database, [name], name, found[-1].revision)):
        which = f"version {version} of " if version else ""
        raise NotFound(f"There is no {which}trained model {quoted(name)}. GET /v1/models lists them.")
    return send_file(BytesIO(content), _BYTES, as_attachment=True, download_name=FILE_NAME, conditional=False)


@routes.delete("/<name>", errors=[409])
def delete_model(database: Database, name: str) -> None:
    """Delete every version of a trained model"""
    models.delete_model(database, name)


def _pretrained(name: str) -> LanguageModel:
    return LanguageModel(
        name=name,
        aliases=[short for short, full in SHORT_NAMES.items() if full == name],
        default=name == DEFAULT_MODEL,
        can_generate=can_generate(name),
        chat=KNOWN_MODELS[name].chat if name in KNOWN_MODELS else None,
        multilingual=KNOWN_MODELS[name].is_multilingual if name in KNOWN_MODELS else None,
        context_length=KNOWN_MODELS[name].context_length if name in KNOWN_MODELS else None,
        tasks=["continue"] if can_generate(name) else [],
    )


def _trained(versions: list[StoredModel]) -> LanguageModel:
    listed = [vars(each) | {"tasks": each.tasks} for each in versions]
    return LanguageModel.model_validate(listed[-1] | {"can_generate": True, "versions": listed})
