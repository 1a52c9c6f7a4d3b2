"""What routes share: reading a request, writing a reply, and declaring both for the OpenAPI document."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from flask import Response, request
from pydantic import BaseModel, ConfigDict
from werkzeug.exceptions import UnsupportedMediaType

from pplm.spec.fields import Request
from pplm.spec.parsing import read_json

View = TypeVar("View", bound=Callable[..., Any])


class Query(Request):
    """A query string's values are all text, so they are converted."""

    model_config = ConfigDict(strict=False)


@dataclass(frozen=True)
class Operation:
    """A decorator that tells the OpenAPI document about a view, whose docstring is its summary."""

    returns: type[BaseModel] | Sequence[str] = ()  # a JSON model, or the media types of a file
    status: int = 200
    body: type[BaseModel] | None = None
    query: type[Query] | None = None
    headers: Mapping[str, str] = field(default_factory=dict)
    errors: Sequence[int] = ()

    def __call__(self, view: View) -> View:
        view.__dict__["operation"] = self
        return view


def json_body() -> Any:
    if not request.is_json:
        raise UnsupportedMediaType("Send the body as JSON, with `Content-Type: application/json`.")
    if (request.content_encoding or "identity") != "identity":
        raise UnsupportedMediaType("Send the body uncompressed, with no `Content-Encoding`.")
    return read_json(request.get_data(cache=False))


def query_string() -> dict[str, str]:
    """A parameter left empty, as in `?after=`, counts as absent."""
    return {name: value for name, value in request.args.items() if value}


def reply(model: BaseModel, status: int = 200, location: str | None = None) -> Response:
    headers = {"Location": location} if location else {}
    return Response(model.model_dump_json(), status, headers, mimetype="application/json")
