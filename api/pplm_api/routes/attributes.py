"""Built-in and stored attribute models."""

from datetime import datetime
from functools import partial
from typing import Any

from flask import Blueprint, Response, url_for
from pydantic import BaseModel, ConfigDict, Field

from pplm.catalog.builtin import BUILTIN_VERSION, builtin_heads, builtin_topics
from pplm.errors import NotFound, quoted, suggest
from pplm.ingest.references import word_file_read
from pplm.spec.attributes import NewAttribute, add_kind_fields
from pplm.spec.generate import DEFAULT_MODEL
from pplm.spec.parsing import check_plain, validate
from pplm.store.results.attributes import StoredAttributes
from pplm.store.results.files import get_content
from pplm_api.operations import Operation, json_body, reply
from pplm_api.services import services

blueprint = Blueprint("attributes", __name__, url_prefix="/v1/attributes")


class AttributeSummary(BaseModel):
    name: str
    kind: str = Field(description="`bag`, `head` or `described`.")
    builtin: bool
    version: int = Field(description="The newest. A built-in is version 0.")
    versions: list[int]
    model: str | None = Field(default=None, description="The one that `labels` and `metrics` are for.")
    models: list[str] = Field(default=[], description="All that some version of this head is for.")
    labels: list[str] = []
    metrics: dict[str, Any] = Field(default={}, description="A trained head's, on held-out examples.")
    created_at: datetime | None = None


class AttributeDetail(AttributeSummary):
    """With the fields that define it, for each kind that a condition could also hold inline."""

    model_config = ConfigDict(extra="allow", json_schema_extra=lambda schema: add_kind_fields(schema, only_inline=True))

    words: list[str] | None
    warnings: list[str] = Field(default=[], description="From reading its `file`, in the answer to a POST.")


class AttributeList(BaseModel):
    items: list[AttributeSummary]


@blueprint.get("")
@Operation(AttributeList)
def list_attributes() -> Response:
    """List the attribute models that jobs may name"""
    return reply(AttributeList(items=list(_summaries().values())))


@blueprint.get("/<name>")
@Operation(AttributeDetail)
def get_attribute(name: str) -> Response:
    """Get the newest version of an attribute model"""
    return reply(_detail(name))


@blueprint.post("")
@Operation(AttributeDetail, 201, body=NewAttribute)
def create_attribute() -> Response:
    """Store a bag of words, a description or a linear head

    A name used again makes a new version. Jobs keep the one that they were submitted with.
    """
    check_plain(body := json_body())
    with word_file_read(body, partial(get_content, services().database)) as read:
        new = validate(NewAttribute, body)
    version = StoredAttributes(services().database).add(new.name, new.definition(services().settings.models))
    stored = _detail(new.name, version).model_copy(update={"warnings": read.warnings})
    return reply(stored, 201, url_for(".get_attribute", name=new.name))


def _summaries(up_to: float = float("inf")) -> dict[str, AttributeSummary]:
    builtin = partial(AttributeSummary, builtin=True, version=BUILTIN_VERSION, versions=[BUILTIN_VERSION])
    found = {name: builtin(name=name, kind="bag") for name in builtin_topics()}
    for name, by_model in builtin_heads().items():
        metrics = by_model[DEFAULT_MODEL]["metrics"]
        about = {"model": DEFAULT_MODEL, "models": list(by_model), "labels": metrics["labels"], "metrics": metrics}
        found[name] = builtin(name=name, kind="head", **about)
    for stored in StoredAttributes(services().database).all():
        if stored.version <= up_to:
            older = found.get(stored.name)
            found[stored.name] = AttributeSummary(
                **vars(stored) | {"metrics": stored.metrics or {}},
                builtin=False,
                versions=[*(older.versions if older else ()), stored.version],
                models=list(dict.fromkeys(filter(None, [*(older.models if older else ()), stored.model]))),
            )
    return found


def _detail(name: str, up_to: float = float("inf")) -> AttributeDetail:
    summaries = _summaries(up_to)
    if not (summary := summaries.get(name)):
        raise NotFound(f"There is no attribute {quoted(name)}. {suggest(name, summaries)}")
    stored = StoredAttributes(services().database)
    definition = builtin_topics().get(name) if summary.builtin else stored.definition(name, summary.version)
    return AttributeDetail(**dict(summary), **{"words": None} | (definition.shown() if definition else {}))
