"""The OpenAPI document, made from the routes' declarations and the spec's own models."""

import re
from http import HTTPStatus
from inspect import getdoc
from typing import Any

from apispec import APISpec
from flask import Flask
from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

import pplm
from pplm_api.access import OPEN_BLUEPRINTS
from pplm_api.operations import Operation
from pplm_api.problems import MEDIA_TYPE, Problem

_REFERENCE = "#/components/schemas/{model}"


def document(app: Flask) -> dict[str, Any]:
    api = APISpec("pplm", pplm.__version__, "3.1.0", info={"description": "Batches of controlled text, by PPLM."})
    api.components.security_scheme("token", {"type": "http", "scheme": "bearer"})
    models: set[type[BaseModel]] = {Problem}
    for rule in app.url_map.iter_rules():
        view = app.view_functions[rule.endpoint]
        if operation := getattr(view, "operation", None):
            models.update(model for model in (operation.body, operation.returns) if isinstance(model, type))
            (method,) = (rule.methods or set()) - {"HEAD", "OPTIONS"}
            tag, name = rule.endpoint.split(".")
            summary, _, description = (getdoc(view) or "").partition("\n\n")
            about = {"operationId": name, "tags": [tag], "summary": summary, "description": description}
            about |= _describe(operation, sorted(rule.arguments), guarded=tag not in OPEN_BLUEPRINTS)
            api.path(re.sub(r"<(\w+)>", r"{\1}", rule.rule), operations={method.lower(): about})
    ordered = sorted(models, key=lambda model: model.__name__)
    _, schemas = models_json_schema([(model, "validation") for model in ordered], ref_template=_REFERENCE)
    for name, schema in schemas["$defs"].items():
        api.components.schema(name, schema)
    return api.to_dict()


def _describe(operation: Operation, arguments: list[str], guarded: bool) -> dict[str, Any]:
    text = {"type": "string"}
    query = operation.query.model_json_schema() if operation.query else {"properties": {}}
    parameters = [
        *({"name": name, "in": "path", "schema": text} for name in arguments),
        *(
            {"name": name, "in": "query", "required": name in query.get("required", ()), "schema": schema}
            for name, schema in query["properties"].items()
        ),
        *(
            {"name": name, "in": "header", "description": why, "schema": text}
            for name, why in operation.headers.items()
        ),
    ]
    errors = {
        *operation.errors,
        *([401, 403, 503] if guarded else []),
        *([404] if arguments else []),
        *([422] if operation.query else []),
        *([400, 413, 415, 422] if operation.body else []),
    }
    returns = operation.returns
    success = _content(returns) if isinstance(returns, type) else {media_type: {} for media_type in returns}
    contents = {operation.status: success} | dict.fromkeys(sorted(errors), _content(Problem, MEDIA_TYPE))
    return {
        "parameters": parameters,
        "security": [{"token": []}] if guarded else [],
        **({"requestBody": {"required": True, "content": _content(operation.body)}} if operation.body else {}),
        "responses": {
            status: {"description": HTTPStatus(status).phrase, "content": content}
            for status, content in contents.items()
        },
    }


def _content(model: type[BaseModel] | str, media_type: str = "application/json") -> dict[str, Any]:
    if isinstance(model, str):
        return {model: {"schema": {"type": "string", "format": "binary"}}}
    return {media_type: {"schema": model.__name__}}
