"""The OpenAPI document, and a page to browse it that needs no CDN."""

from importlib.resources import files

from flask import Blueprint, Response, current_app, jsonify, render_template

from pplm_api.openapi import document

blueprint = Blueprint("schema", __name__)
pages = Blueprint(
    "pages",
    __name__,
    static_folder=str(files("flask_openapi3_swagger") / "templates/swagger"),
    static_url_path="/docs/static",
)


@blueprint.get("/v1/openapi.json")
def get_document() -> Response:
    return jsonify(document(current_app))


@pages.get("/docs")
def browse() -> str:
    # The document is in the page, since a browser has no token until its user enters one there.
    return render_template("docs.html", document=document(current_app))
