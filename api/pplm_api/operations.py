"""Routes whose signatures say what they take and give, to Flask and to the OpenAPI document alike."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from hashlib import sha256
from inspect import get_annotations, isclass
from typing import Any, TypeVar, get_origin

from flask import Blueprint, Response, request
from pydantic import BaseModel, ConfigDict, Field
from werkzeug.exceptions import UnsupportedMediaType

from pplm.errors import invalid
from pplm.spec import limits
from pplm.spec.fields import Request
from pplm.spec.parsing import parse, read_json
from pplm_api.services import services

View = TypeVar("View", bound=Callable[..., Any])
IDEMPOTENCY_KEY = "Idempotency-Key"


class Query(Request):
    """A query string's parameters. Their values are all text, so they are converted."""

    model_config = ConfigDict(strict=False)


class PageQuery(Query):
    limit: int = Field(default=50, ge=1, le=limits.PAGE)
    after: int | None = Field(default=None, ge=0, lt=2**31, description="The `next` of the page before.")


@dataclass
class Operation:
    """A view, whose docstring is its summary, with what its signature cannot say.

    Its parameters `query` and `body` are parsed as their annotations say, and `database` is the application's.
    A model that it returns is sent as JSON, and None as 204.
    """

    view: Callable[..., Any]
    status: int = 200
    body: type[BaseModel] | str | None = None  # a model or a media type, for a view that reads the body itself
    returns: type[BaseModel] | Sequence[str] = ()  # a model or media types, for a view that makes its own response
    location: Callable[[Any], str] | None = None  # the URL of what it returns
    headers: Mapping[str, str] = field(default_factory=dict)
    errors: Sequence[int] = ()
    body_is_optional: bool = False

    def __post_init__(self) -> None:
        self._annotations = get_annotations(self.view)
        self.query: type[Query] | None = self._annotations.get("query")
        self.body = self._annotations.get("body", self.body)
        if (result := self._annotations["return"]) is None:
            self.status = 204
        elif isclass(result) and issubclass(result, BaseModel):
            self.returns = result

    def __call__(self, **arguments: Any) -> Any:
        if "database" in self._annotations:
            arguments["database"] = services().database
        if "body" in self._annotations:
            is_left_out = self.body_is_optional and not request.get_data()
            arguments["body"] = parse(self._annotations["body"], {} if is_left_out else json_body())
        if self.query:
            lists = {name for name, each in self.query.model_fields.items() if get_origin(each.annotation) is list}
            repeated = {name: list(filter(None, request.args.getlist(name))) for name in lists}
            arguments["query"] = parse(self.query, query_string() | repeated)
        result = self.view(**arguments)
        if not isinstance(result, BaseModel):
            return Response(status=204) if result is None else result
        headers = {"Location": self.location(result)} if self.location else {}
        return Response(result.model_dump_json(), self.status, headers, mimetype="application/json")


class Routes:
    """A blueprint of operations. Its decorators `get`, `post`, `patch` and `delete` take an Operation's fields."""

    def __init__(self, name: str, prefix: str | None = None) -> None:
        self.blueprint = Blueprint(name, __name__, url_prefix=prefix)
        self.get, self.post = partial(self._route, "GET"), partial(self._route, "POST")
        self.patch, self.delete = partial(self._route, "PATCH"), partial(self._route, "DELETE")

    def _route(self, method: str, rule: str, **fields: Any) -> Callable[[View], View]:
        def register(view: View) -> View:
            self.blueprint.add_url_rule(rule, view.__name__, Operation(view, **fields), methods=[method])
            return view

        return register


def json_body() -> Any:
    if not request.is_json:
        raise UnsupportedMediaType("Send the body as JSON, with `Content-Type: application/json`.")
    return read_json(raw_body())


def raw_body() -> bytes:
    if (request.content_encoding or "identity") != "identity":
        raise UnsupportedMediaType("Send the body uncompressed, with no `Content-Encoding`.")
    return request.get_data(cache=False)


def query_string() -> dict[str, str]:
    """The request's query parameters. A parameter left empty, as in `?after=`, counts as absent."""
    return {name: value for name, value in request.args.items() if value}


def idempotency(asked: Any) -> tuple[str | None, str]:
    """The key that makes the request safe to repeat, and a digest of `asked`, which a repeat must equal."""
    key = request.headers.get(IDEMPOTENCY_KEY)
    if key is not None and not (0 < len(key) <= 255 and key.isprintable()):
        raise invalid(IDEMPOTENCY_KEY, "must be 1 to 255 printable characters. Send a UUID, for instance.")
    return key, sha256(json.dumps(asked, sort_keys=True).encode()).hexdigest()
