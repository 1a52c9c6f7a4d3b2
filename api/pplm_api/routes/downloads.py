"""Sending an export, and links to one that need no header, so that a browser can stream it straight to disk."""

import codecs
import re
from collections.abc import Generator, Iterator
from contextlib import ExitStack
from hashlib import sha256
from itertools import chain
from threading import BoundedSemaphore
from urllib.parse import parse_qsl, quote, urlencode

from flask import Response, request
from itsdangerous import TimestampSigner
from pydantic import BaseModel, Field
from werkzeug.exceptions import TooManyRequests

from pplm.datasets.export.formats import FORMATS
from pplm.errors import invalid
from pplm.spec.fields import Request
from pplm.store.database import Database
from pplm.store.queue.jobs import get_job
from pplm.store.results.datasets import get_dataset
from pplm_api.operations import Query, Routes, query_string
from pplm_api.services import EXPORTS, end_turn, services

routes = Routes("downloads", "/v1/downloads")
LINK_SECONDS = 300
ZIP = "application/zip"
SIGNATURE = "signature"
_SLICE_BYTES = 2**17
_EXPORT = re.compile(r"/v1/(?:jobs|datasets)/[0-9a-z]+/export(?:\?[^#]*)?")


class DownloadQuery(Query):
    """What the query of every export takes."""

    bom: bool = Field(default=False, description="Start a CSV file with the mark that tells Excel that it is UTF-8.")
    filename: str | None = Field(default=None, max_length=255, description="For a browser to save it under.")
    signature: str | None = Field(default=None, description="Of a link from `POST /v1/downloads`.")


class NewDownload(Request):
    path: str = Field(max_length=8_000, description="A job's or a dataset's export route, with its query.")
    filename: str | None = Field(default=None, max_length=255, description="For a browser to save it under.")


class Download(BaseModel):
    url: str = Field(description=f"From the server's root. It needs no token for {LINK_SECONDS} seconds.")


@routes.post("", errors=[404])
def sign_download(database: Database, body: NewDownload) -> Download:
    """Get a link to an export that needs no token"""
    if not _EXPORT.fullmatch(body.path):
        raise invalid("path", "is no export. Give one such as /v1/datasets/ID/export?format=csv.")
    route, _, query = body.path.partition("?")
    _, _, kind, own_id, _ = route.split("/")
    (get_job if kind == "jobs" else get_dataset)(database, own_id)  # since a browser shows no error of a download
    parameters = {name: value for name, value in parse_qsl(query) if name != SIGNATURE}
    parameters |= {"filename": body.filename} if body.filename else {}
    if token := services().settings.api_token:
        signed = _signer(token).sign(message := _message(route, parameters))
        parameters[SIGNATURE] = signed.decode().removeprefix(f"{message}.")
    return Download(url=f"{route}?{urlencode(parameters)}")


def send(pieces: Iterator[bytes], form: str, stem: str, query: DownloadQuery) -> Response:
    """An export as a response. form: one of FORMATS, a zipped folder's, or a layout of JSONL."""
    if query.bom and form != "csv":
        raise invalid("bom", f"is for csv, and the format is {form}. Remove it.")
    extension = form if form in FORMATS else "zip" if form in ("hf", "classifier") else "jsonl"
    media_type = ZIP if extension == "zip" else FORMATS[extension].media_type
    response = download(chain([codecs.BOM_UTF8] * query.bom, pieces), media_type, f"{stem}.{extension}")
    if query.filename:
        safe = "".join(mark if mark.isprintable() and mark not in "/\\" else "_" for mark in query.filename)
        response.headers["Content-Disposition"] += f"; filename*=UTF-8''{quote(safe)}"
    return response


def download(pieces: Iterator[bytes], media_type: str, filename: str) -> Response:
    """The first piece is made here, so that an error in it is answered as any other is."""
    slots, slices = services().export_slots, _in_turns(pieces, services().export_turns)
    if not slots.acquire(blocking=False):
        raise TooManyRequests(f"{EXPORTS} exports are under way already. Try again shortly.", retry_after=5)
    with ExitStack() as held:
        held.callback(slots.release)
        held.callback(slices.close)
        end_turn()
        response = Response(chain([next(slices, b"")], slices), mimetype=media_type)
        response.headers.set("Content-Disposition", "attachment", filename=filename)
        response.call_on_close(held.pop_all().close)
    return response


def _in_turns(pieces: Iterator[bytes], turns: BoundedSemaphore) -> Generator[bytes, None, None]:
    """Make each piece in a turn, and hand it on in slices, so that the next is made only once this one is read."""
    while True:
        with turns:
            piece = next(pieces, None)
        if piece is None:
            return
        for start in range(0, len(piece), _SLICE_BYTES):
            yield piece[start : start + _SLICE_BYTES]


def is_signed(token: str) -> bool:
    """Whether the request follows a link that was signed with this token, unchanged and in time."""
    if request.method not in ("GET", "HEAD") or not _EXPORT.fullmatch(request.path):
        return False
    parameters = query_string()
    signature = parameters.pop(SIGNATURE, "")
    is_plain = re.fullmatch(r"[\w-]+\.[\w-]+", signature, re.ASCII) is not None
    return is_plain and _signer(token).validate(f"{_message(request.path, parameters)}.{signature}", LINK_SECONDS)


def _message(route: str, parameters: dict[str, str]) -> str:
    return f"{route}?{urlencode(sorted(parameters.items()))}"


def _signer(token: str) -> TimestampSigner:
    return TimestampSigner(token.strip(), salt="download", key_derivation="hmac", digest_method=sha256)
