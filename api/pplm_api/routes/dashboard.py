"""The dashboard is static files. They hold no data, so they are open; its calls to the API carry the token."""

from flask import Blueprint, Response

blueprint = Blueprint("dashboard", __name__, static_folder="../dashboard", static_url_path="/dashboard")
_POLICY = "default-src 'self'; img-src 'self' data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"


@blueprint.get("/")
def home() -> Response:
    return blueprint.send_static_file("index.html")


@blueprint.after_request
def _confine(response: Response) -> Response:
    response.headers["Content-Security-Policy"] = _POLICY
    return response
