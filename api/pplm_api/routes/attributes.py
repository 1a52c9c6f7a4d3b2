"""Built-in and stored attribute models."""

import json
from collections.abc import Iterator
from functools import partial
from io import BytesIO
from typing import Literal

from flask import Response, send_file, url_for
from pydantic import BaseModel, Field

from pplm.catalog.builtin import BUILTIN_VERSION, builtin_head, builtin_heads, builtin_topics, hiding_warnings
from pplm.errors import Conflict, NotFound, invalid, quoted, suggest
from pplm.ingest.references import word_file_read
from pplm.spec.attributes.bag import BagDefinition
from pplm.spec.attributes.base import Definition
from pplm.spec.attributes.references import NewAttribute
from pplm.spec.attributes.stored import AttributeDetail, AttributeSummary
from pplm.spec.generation.generate import DEFAULT_MODEL
from pplm.spec.parsing import check_plain, validate
from pplm.store.database import Database
from pplm.store.results.attributes import StoredAttributes
from pplm.store.results.files import open_file
from pplm_api.operations import Query, Routes, json_body
from pplm_api.services import services

routes = Routes("attributes", "/v1/attributes")
_MEDIA_TYPES = {"json": "application/json", "txt": "text/plain"}


class VersionQuery(Query):
    version: int | None = Field(default=None, ge=0, le=10**9, description="A built-in is version 0.")


class AttributeExportQuery(VersionQuery):
    format: Literal["json", "txt"] = "json"


class AttributeList(BaseModel):
    items: list[AttributeSummary]


@routes.get("")
def list_attributes() -> AttributeList:
    """List the attribute models that jobs may name"""
    return AttributeList(items=[versions[-1] for versions in _by_name().values()])


@routes.get("/<name>")
def get_attribute(name: str, query: VersionQuery) -> AttributeDetail:
    """Get a version of an attribute model, by default the newest"""
    return _detail(name, query.version)


@routes.get("/<name>/export", returns=list(_MEDIA_TYPES.values()))
def export_attribute(name: str, query: AttributeExportQuery) -> Response:
    """Download a version of an attribute model, by default the newest

    `json` is a body for `POST /v1/attributes`. `txt` has a bag's words, one on each line.
    """
    definition = _definition(_find(name, query.version))
    if query.format == "json":
        text = json.dumps({"name": name, **definition.to_fields()}, ensure_ascii=False)
    elif isinstance(definition, BagDefinition):
        text = "\n".join(" ".join(word.split()) for word in definition.words)
    else:
        raise invalid("format", f'"txt" is for a bag of words, and {quoted(name)} is {definition.noun}. Use "json".')
    content, filename = BytesIO(f"{text}\n".encode()), f"{name}.{query.format}"
    return send_file(content, _MEDIA_TYPES[query.format], as_attachment=True, download_name=filename, conditional=False)


@routes.post("", status=201, body=NewAttribute, location=lambda stored: url_for(".get_attribute", name=stored.name))
def create_attribute(database: Database) -> AttributeDetail:
    """Store a bag of words, a description, a linear head or an exported style

    Other content under the same name makes a new version. Jobs keep the one that they were submitted with.
    """
    check_plain(body := json_body())
    with word_file_read(body, partial(open_file, database)) as read:
        new = validate(NewAttribute, body)
    version = StoredAttributes(database).add(new.name, new.definition(services().settings.models))
    stored = _detail(new.name, version)
    stored.warnings += read.warnings
    return stored


@routes.delete("/<name>", errors=[409])
def delete_attribute(database: Database, name: str, query: VersionQuery) -> None:
    """Delete a version of a stored attribute, by default every one

    Jobs that were submitted with it keep it, and can still finish or be resumed.
    """
    if _find(name, query.version).builtin:
        raise Conflict(f"{quoted(name)} is built in, and only stored attributes can be deleted.", "builtin_attribute")
    StoredAttributes(database).delete(name, query.version)


def _every_version() -> Iterator[AttributeSummary]:
    builtin = partial(AttributeSummary, builtin=True, version=BUILTIN_VERSION, versions=[])
    yield from (builtin(name=name, kind="bag") for name in builtin_topics())
    for name, by_model in builtin_heads().items():
        metrics = by_model[DEFAULT_MODEL]["metrics"]
        about = {"model": DEFAULT_MODEL, "models": list(by_model), "labels": metrics["labels"], "metrics": metrics}
        yield builtin(name=name, kind="head", **about)
    yield from StoredAttributes(services().database).all()


def _by_name() -> dict[str, list[AttributeSummary]]:
    """Each attribute's versions, oldest first. Each lists the numbers and the models of them all."""
    found: dict[str, list[AttributeSummary]] = {}
    for each in _every_version():
        found.setdefault(each.name, []).append(each)
    for versions in found.values():
        numbers = [each.version for each in versions]
        models = [model for each in versions for model in (*each.models, each.model) if model]
        for each in versions:
            each.versions, each.models = numbers, list(dict.fromkeys(models))
    return found


def _find(name: str, version: int | None) -> AttributeSummary:
    by_name = _by_name()
    if not (versions := by_name.get(name)):
        raise NotFound(f"There is no attribute {quoted(name)}. {suggest(name, by_name)}")
    if not (wanted := [each for each in versions if version in (None, each.version)]):
        raise NotFound(f"{quoted(name)} has no version {version}. Its newest is {versions[-1].version}.")
    return wanted[-1]


def _definition(summary: AttributeSummary) -> Definition:
    if summary.builtin:
        return builtin_topics().get(summary.name) or builtin_head(summary.name, DEFAULT_MODEL)
    return StoredAttributes(services().database).definition(summary.name, summary.version)


def _detail(name: str, version: int | None) -> AttributeDetail:
    summary = _find(name, version)
    warnings = [] if summary.builtin else hiding_warnings(name)
    return AttributeDetail(**dict(summary), **{"words": None} | _definition(summary).shown(), warnings=warnings)
