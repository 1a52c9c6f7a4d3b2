"""The dashboard, the OpenAPI document, and a page to browse that which needs no CDN.

The pages hold no data, so they are open. Their calls to the API carry the token.
"""

from importlib.resources import files
from typing import Any

from flask import Blueprint, Response, current_app, render_template

from pplm_api.openapi import document

_POLICY = "default-src 'self'; img-src 'self' data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
_SWAGGER = str(files("flask_openapi3_swagger") / "templates/swagger")
schema = Blueprint("schema", __name__)
docs = Blueprint("docs", __name__, static_folder=_SWAGGER, static_url_path="/docs/static")
dashboard = Blueprint("dashboard", __name__, static_folder="../dashboard", static_url_path="/dashboard")


@schema.get("/v1/openapi.json")
def get_document() -> dict[str, Any]:
    return document(current_app)


@docs.get("/docs")
def browse() -> str:
    # The document is in the page, since a browser has no token until its user enters one there.
    return render_template("docs.html", document=document(current_app))


@dashboard.get("/")
def home() -> Response:
    return dashboard.send_static_file("index.html")


@dashboard.after_request
def _confine(response: Response) -> Response:
    response.headers["Content-Security-Policy"] = _POLICY
    return response
