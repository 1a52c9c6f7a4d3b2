"""The OpenAPI document, made from the routes' operations and the spec's own models."""

import re
from collections import defaultdict
from http import HTTPStatus
from inspect import getdoc
from typing import Any

from flask import Flask
from pydantic import BaseModel
from pydantic.json_schema import models_json_schema
from werkzeug.routing import Rule

from pplm.version import __version__
from pplm_api.access import OPEN_BLUEPRINTS
from pplm_api.openai import PREFIX
from pplm_api.operations import Operation
from pplm_api.problems import MEDIA_TYPE, Problem

_REFERENCE = "#/components/schemas/{model}"
_TEXT = {"type": "string"}


def document(app: Flask) -> dict[str, Any]:
    """It leaves out OpenAI's routes, whose fields are OpenAI's."""
    paths: dict[str, dict[str, Any]] = defaultdict(dict)
    models: set[type[BaseModel]] = {Problem}
    for rule in app.url_map.iter_rules():
        if isinstance(operation := app.view_functions[rule.endpoint], Operation) and not rule.rule.startswith(PREFIX):
            models.update(model for model in (operation.body, operation.returns) if isinstance(model, type))
            (method,) = (rule.methods or set()) - {"HEAD", "OPTIONS"}
            paths[re.sub(r"<(\w+)>", r"{\1}", rule.rule)][method.lower()] = _describe(operation, rule)
    ordered = sorted(models, key=lambda model: model.__name__)
    _, schemas = models_json_schema([(model, "validation") for model in ordered], ref_template=_REFERENCE)
    return {
        "openapi": "3.1.0",
        "info": {"title": "pplm", "version": __version__, "description": "Batches of controlled text, by PPLM."},
        "paths": paths,
        "components": {"schemas": schemas["$defs"], "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
    }


def _describe(operation: Operation, rule: Rule) -> dict[str, Any]:
    tag, operation_id = rule.endpoint.split(".")
    summary, _, description = (getdoc(operation.view) or "").partition("\n\n")
    is_guarded = tag not in OPEN_BLUEPRINTS
    parameters = [{"name": name, "in": "path", "required": True, "schema": _TEXT} for name in sorted(rule.arguments)]
    if operation.query:
        query = operation.query.model_json_schema()
        for name, schema in query["properties"].items():
            parameters += [
                {"name": name, "in": "query", "required": name in query.get("required", ()), "schema": schema}
            ]
    for name, meaning in operation.headers.items():
        parameters += [{"name": name, "in": "header", "description": meaning, "schema": _TEXT}]
    errors = {
        *operation.errors,
        *([401, 403, 503] if is_guarded else []),
        *([404] if rule.arguments else []),
        *([422] if operation.query else []),
        *([400, 413, 415, 422] if operation.body else []),
    }
    returns = operation.returns
    success = _content(returns) if isinstance(returns, type) else {media_type: {} for media_type in returns}
    contents = {operation.status: success} | dict.fromkeys(sorted(errors), _content(Problem, MEDIA_TYPE))
    return {
        "operationId": operation_id,
        "tags": [tag],
        "summary": summary,
        "description": description,
        "parameters": parameters,
        "security": [{"token": []}] if is_guarded else [],
        **(
            {"requestBody": {"required": not operation.body_is_optional, "content": _content(operation.body)}}
            if operation.body
            else {}
        ),
        "responses": {
            str(status): {"description": HTTPStatus(status).phrase, "content": content}
            for status, content in contents.items()
        },
    }


def _content(model: type[BaseModel] | str, media_type: str = "application/json") -> dict[str, Any]:
    if isinstance(model, str):
        return {model: {"schema": _TEXT | {"format": "binary"}}}
    return {media_type: {"schema": {"$ref": _REFERENCE.format(model=model.__name__)}}}
