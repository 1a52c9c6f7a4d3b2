"""Every error as application/problem+json (RFC 9457), or in OpenAI's shape on its routes."""

import json
import logging
from http import HTTPStatus

from flask import Response, request
from werkzeug.exceptions import HTTPException

from pplm.errors import PplmError, as_failure, quoted
from pplm.spec import limits
from pplm.spec.job import Failure
from pplm_api.openai import PREFIX
from pplm_api.openai.errors import JobFailed, error_body

MEDIA_TYPE = "application/problem+json"
# By number, because Python's names for some statuses differ between versions.
_CODES = {
    400: "bad_request",
    401: "unauthorized",
    403: "forbidden",
    404: "not_found",
    405: "method_not_allowed",
    413: "body_too_large",
    415: "unsupported_media_type",
    429: "too_many_requests",
    431: "headers_too_large",
    500: "internal_error",
}
_OPENAI_ROUTES = f"Under {PREFIX} there are models, completions, chat/completions, files and batches."
log = logging.getLogger(__name__)


class Problem(Failure):
    type: str = "about:blank"
    title: str
    status: int


def http_problem(status: int, detail: str) -> Problem:
    if status == 413:
        most = f"{limits.BODY_BYTES // 2**20} MiB, or {limits.BATCH_FILE_BYTES // 2**20} for a file of an OpenAI batch"
        detail = f"The body is larger than {most}. Split it."
    return Problem(title=HTTPStatus(status).phrase, status=status, code=_CODES.get(status, "http_error"), detail=detail)


def render(error: Exception) -> Response:
    headers = {}
    if isinstance(error, PplmError):
        problem = Problem(title=HTTPStatus(error.status).phrase, status=error.status, **as_failure(error))
    elif isinstance(error, HTTPException):
        headers = dict(error.get_headers())
        listed = _OPENAI_ROUTES if request.path.startswith(PREFIX) else "/docs lists them."
        details = {
            404: f"There is no route {quoted(request.path)}. {listed}",
            405: f"This route takes {headers.get('Allow')}, not {quoted(request.method)}.",
        }
        status = error.code or 500
        problem = http_problem(status, details.get(status, str(error.description)))
    else:
        about = {"job_id": request.view_args["id"]} if request.view_args and "id" in request.view_args else {}
        log.error("%s %r failed", request.method, request.path, exc_info=error, extra=about)
        problem = http_problem(500, "The server met an error of its own. Its log has the cause.")
    if isinstance(error, JobFailed):
        headers["X-Should-Retry"] = "false"  # which OpenAI's SDK reads
    status, body, media_type = encoded(problem, request.path)
    return Response(body, status, headers, content_type=media_type)


def encoded(problem: Problem, path: str) -> tuple[int, bytes, str]:
    """The status, body and media type of the answer to a request for this path."""
    if path.startswith(PREFIX):
        status, body = error_body(problem.status, problem)
        return status, json.dumps(body).encode(), "application/json"
    return problem.status, problem.model_dump_json().encode(), MEDIA_TYPE
