"""The header that makes a request safe to repeat."""

import json
from hashlib import sha256
from typing import Any

from flask import request

from pplm.errors import invalid

KEY = "Idempotency-Key"


def idempotency_key() -> str | None:
    key = request.headers.get(KEY)
    if key is not None and not (0 < len(key) <= 255 and key.isprintable()):
        raise invalid(KEY, "must be 1 to 255 printable characters. Send a UUID, for instance.")
    return key


def request_digest(asked: Any) -> str:
    """What a repeat of the request, under the same key, must equal."""
    return sha256(json.dumps(asked, sort_keys=True).encode()).hexdigest()
