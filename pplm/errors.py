"""How a request is refused: a stable code, and words that name the place, the cause and the fix."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from difflib import get_close_matches
from typing import Any


@dataclass(frozen=True)
class FieldError:
    field: str
    message: str

    def __str__(self) -> str:
        return f"{self.field}: {self.message}" if self.field else self.message


class PplmError(Exception):
    """A failure that a user can act on. `code` is stable; the message says what to change."""

    code = "error"
    status = 500
    errors: Sequence[FieldError] = ()

    def __init__(self, detail: str, code: str | None = None) -> None:
        super().__init__(detail)
        self.code = code or self.code


class InvalidInput(PplmError, ValueError):
    """Input that cannot be run. `errors` lists each bad field."""

    code = "invalid_input"
    status = 422

    def __init__(self, *errors: FieldError) -> None:
        super().__init__("\n".join(map(str, errors)))
        self.errors = errors


class MalformedJson(PplmError):
    code = "malformed_json"
    status = 400


class NotFound(PplmError):
    code = "not_found"
    status = 404


class Conflict(PplmError):
    code = "conflict"
    status = 409


class Unavailable(PplmError):
    """Something that the product depends on does not answer; the same request may work later."""

    code = "unavailable"
    status = 503


class WorkerFault(PplmError):
    """Of the process that runs a step and not of its job, so another worker may well succeed."""

    def __init__(self, detail: str, code: str, passes_in: float | None = None) -> None:
        """passes_in: the seconds after which to try again, if it should mend by itself and so must fail no job."""
        super().__init__(detail, code)
        self.passes_in = passes_in


class DiskFull(Unavailable):
    code = "disk_full"


def as_failure(error: PplmError) -> dict[str, Any]:
    """The fields that a problem response and a failed job's `error` share."""
    return {"code": error.code, "detail": str(error), "errors": [asdict(field) for field in error.errors]}


def invalid(field: str, message: str) -> InvalidInput:
    return InvalidInput(FieldError(field, message))


def quoted(text: str) -> str:
    """A user's text, short and printable enough for a message."""
    shown = json.dumps(text if len(text) <= 80 else text[:79] + "…", ensure_ascii=False)
    return shown.encode(errors="backslashreplace").decode()


def suggest(wrong: str, valid: Iterable[str]) -> str:
    """A sentence that offers the nearest valid names, or else lists them."""
    names = list(valid)
    if nearest := get_close_matches(wrong[:200], names, n=3):
        return f"Did you mean {' or '.join(map(quoted, nearest))}?"
    return f"Choose from {', '.join(map(quoted, names[:30]))}{', …' if len(names) > 30 else ''}."


MEMORY_REMEDY = "Give the worker more memory and resume the job, or make the dataset from fewer samples."
