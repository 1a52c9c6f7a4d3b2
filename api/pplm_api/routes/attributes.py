"""Built-in and stored attribute models."""

import json
from collections.abc import Iterator
from functools import partial
from io import BytesIO
from typing import Literal

from flask import Blueprint, Response, send_file, url_for
from pydantic import BaseModel, Field

from pplm.catalog.builtin import BUILTIN_VERSION, builtin_head, builtin_heads, builtin_topics, hiding_warnings
from pplm.errors import Conflict, NotFound, invalid, quoted, suggest
from pplm.ingest.references import word_file_read
from pplm.spec.attributes.bag import BagDefinition
from pplm.spec.attributes.base import Definition
from pplm.spec.attributes.references import NewAttribute
from pplm.spec.attributes.stored import AttributeDetail, AttributeSummary
from pplm.spec.generation.generate import DEFAULT_MODEL
from pplm.spec.parsing import check_plain, parse, validate
from pplm.store.results.attributes import StoredAttributes
from pplm.store.results.files import open_file
from pplm_api.operations import Operation, Query, json_body, query_string, reply
from pplm_api.services import services

blueprint = Blueprint("attributes", __name__, url_prefix="/v1/attributes")
_MEDIA_TYPES = {"json": "application/json", "txt": "text/plain"}


class VersionQuery(Query):
    version: int | None = Field(default=None, ge=0, le=10**9, description="A built-in is version 0.")


class AttributeExportQuery(VersionQuery):
    format: Literal["json", "txt"] = "json"


class AttributeList(BaseModel):
    items: list[AttributeSummary]


@blueprint.get("")
@Operation(AttributeList)
def list_attributes() -> Response:
    """List the attribute models that jobs may name"""
    return reply(AttributeList(items=[_summary(versions, versions[-1]) for versions in _by_name().values()]))


@blueprint.get("/<name>")
@Operation(AttributeDetail, query=VersionQuery)
def get_attribute(name: str) -> Response:
    """Get a version of an attribute model, by default the newest"""
    return reply(_detail(name, parse(VersionQuery, query_string()).version))


@blueprint.get("/<name>/export")
@Operation(list(_MEDIA_TYPES.values()), query=AttributeExportQuery)
def export_attribute(name: str) -> Response:
    """Download a version of an attribute model, by default the newest

    `json` is a body for `POST /v1/attributes`. `txt` has a bag's words, one on each line.
    """
    query = parse(AttributeExportQuery, query_string())
    definition = _definition(_find(name, query.version))
    if query.format == "json":
        text = json.dumps({"name": name, **definition.to_fields()}, ensure_ascii=False)
    elif isinstance(definition, BagDefinition):
        text = "\n".join(" ".join(word.split()) for word in definition.words)
    else:
        raise invalid("format", f'"txt" is for a bag of words, and {quoted(name)} is {definition.noun}. Use "json".')
    content, filename = BytesIO(f"{text}\n".encode()), f"{name}.{query.format}"
    return send_file(content, _MEDIA_TYPES[query.format], as_attachment=True, download_name=filename, conditional=False)


@blueprint.post("")
@Operation(AttributeDetail, 201, body=NewAttribute)
def create_attribute() -> Response:
    """Store a bag of words, a description or a linear head

    Other content under the same name makes a new version. Jobs keep the one that they were submitted with.
    """
    check_plain(body := json_body())
    with word_file_read(body, partial(open_file, services().database)) as read:
        new = validate(NewAttribute, body)
    version = StoredAttributes(services().database).add(new.name, new.definition(services().settings.models))
    stored = _detail(new.name, version)
    stored.warnings += read.warnings
    return reply(stored, 201, url_for(".get_attribute", name=new.name))


@blueprint.delete("/<name>")
@Operation(status=204, query=VersionQuery, errors=[409])
def delete_attribute(name: str) -> Response:
    """Delete a version of a stored attribute, by default every one

    Jobs that were submitted with it keep it, and can still finish or be resumed.
    """
    version = parse(VersionQuery, query_string()).version
    if _find(name, version).builtin:
        raise Conflict(f"{quoted(name)} is built in, and only stored attributes can be deleted.", "builtin_attribute")
    StoredAttributes(services().database).delete(name, version)
    return Response(status=204)


def _every_version() -> Iterator[AttributeSummary]:
    builtin = partial(AttributeSummary, builtin=True, version=BUILTIN_VERSION, versions=[])
    yield from (builtin(name=name, kind="bag") for name in builtin_topics())
    for name, by_model in builtin_heads().items():
        metrics = by_model[DEFAULT_MODEL]["metrics"]
        about = {"model": DEFAULT_MODEL, "models": list(by_model), "labels": metrics["labels"], "metrics": metrics}
        yield builtin(name=name, kind="head", **about)
    for stored in StoredAttributes(services().database).all():
        about = vars(stored) | {"metrics": stored.metrics or {}, "models": [stored.model] if stored.model else []}
        yield AttributeSummary(**about, builtin=False, versions=[])


def _by_name() -> dict[str, list[AttributeSummary]]:
    """Each attribute's versions, oldest first."""
    found: dict[str, list[AttributeSummary]] = {}
    for each in _every_version():
        found.setdefault(each.name, []).append(each)
    return found


def _summary(versions: list[AttributeSummary], chosen: AttributeSummary) -> AttributeSummary:
    models = list(dict.fromkeys(model for each in versions for model in each.models))
    return chosen.model_copy(update={"versions": [each.version for each in versions], "models": models})


def _find(name: str, version: int | None) -> AttributeSummary:
    by_name = _by_name()
    if not (versions := by_name.get(name)):
        raise NotFound(f"There is no attribute {quoted(name)}. {suggest(name, by_name)}")
    if not (wanted := [each for each in versions if version in (None, each.version)]):
        raise NotFound(f"{quoted(name)} has no version {version}. Its newest is {versions[-1].version}.")
    return _summary(versions, wanted[-1])


def _definition(summary: AttributeSummary) -> Definition:
    if summary.builtin:
        return builtin_topics().get(summary.name) or builtin_head(summary.name, DEFAULT_MODEL)
    return StoredAttributes(services().database).definition(summary.name, summary.version)


def _detail(name: str, version: int | None) -> AttributeDetail:
    summary = _find(name, version)
    warnings = [] if summary.builtin else hiding_warnings(name)
    return AttributeDetail(**dict(summary), **{"words": None} | _definition(summary).shown(), warnings=warnings)
