"""Errors in OpenAI's shape, by whose status the SDK chooses its exception and whether to try again."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from pplm.errors import FieldError, InvalidInput, PplmError, as_failure
from pplm.spec.job import Failure
from pplm_api.openai.requests import UNSUPPORTED

# OpenAI's codes for some kinds of invalid input, by the words that ours have for them.
_CODES = {
    UNSUPPORTED: "unsupported_parameter",
    "there is no such field": "unknown_parameter",
    "is required": "missing_required_parameter",
    "is not in PPLM_MODELS": "model_not_found",
    "leaves room for": "context_length_exceeded",
    "the prompt included": "context_length_exceeded",
}


class JobFailed(PplmError):
    """A request's job ended without its samples. Its workers have already tried again where that could help."""

    def __init__(self, detail: str, code: str, status: int = 500) -> None:
        super().__init__(detail, code)
        self.status = status


def error_body(status: int, failure: Failure) -> tuple[int, dict[str, Any]]:
    """The status that OpenAI would answer with, and the body."""
    code, parameter = {"unauthorized": "invalid_api_key"}.get(failure.code, failure.code), None
    if failure.errors:
        first = failure.errors[0]
        code = next((code for words, code in _CODES.items() if words in first.message), "invalid_value")
        status, parameter = 404 if code == "model_not_found" else 400, None if first.field == "body" else first.field
    kind = "server_error" if status >= 500 else "rate_limit_error" if status == 429 else "invalid_request_error"
    return status, {"error": {"message": failure.detail, "type": kind, "param": parameter, "code": code}}


def refusal(custom_id: str | None, error: PplmError) -> dict[str, Any]:
    """A batch's line that is not run."""
    status, body = error_body(error.status, Failure(**as_failure(error)))
    return {"custom_id": custom_id, "status": status, "body": body}


def renamed(error: InvalidInput, parameter: Callable[[str], str]) -> InvalidInput:
    """The error with the request's parameters in place of the job's fields."""
    fields = (
        FieldError(parameter(each.field), each.message.replace("lower max_new_tokens", "lower max_tokens"))
        for each in error.errors
    )
    return InvalidInput(*fields)


def job_error(job_id: str, error: dict[str, Any] | None) -> PplmError:
    """What a job that has not succeeded means for its request. With no error, it was cancelled or deleted."""
    if error is None:
        return JobFailed(f"The request's job {job_id} was cancelled. Send the request again.", "cancelled", 409)
    if error["errors"]:
        return InvalidInput(*(FieldError(**each) for each in error["errors"]))
    return JobFailed(f"The request's job {job_id} failed: {error['detail']}", error["code"])


@contextmanager
def renaming(parameter: Callable[[str], str]) -> Iterator[None]:
    try:
        yield
    except InvalidInput as error:
        raise renamed(error, parameter) from None
