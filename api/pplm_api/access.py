"""Who may use the API: whoever has the token or, with none set, programs on this machine."""

from hmac import compare_digest
from ipaddress import ip_address
from urllib.parse import urlsplit

from flask import request
from werkzeug.datastructures import WWWAuthenticate
from werkzeug.exceptions import Forbidden, Unauthorized

from pplm_api.routes.downloads import is_signed
from pplm_api.services import services

OPEN_BLUEPRINTS = ("health", "docs", "dashboard")


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ip_address(host).is_loopback
    except ValueError:
        return False


def guard() -> None:
    if request.blueprint in OPEN_BLUEPRINTS:
        return
    if token := services().settings.api_token:
        if is_signed(token):
            return
        scheme, _, given = request.headers.get("Authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not compare_digest(given.strip().encode(), token.strip().encode()):
            raise Unauthorized(
                "Send the server's PPLM_API_TOKEN as `Authorization: Bearer TOKEN`.",
                www_authenticate=WWWAuthenticate("Bearer"),
            )
    elif not _is_local():
        raise Forbidden("With no PPLM_API_TOKEN, only programs on this machine are served. Set one on the server.")


def _is_local() -> bool:
    """Whether the request is from a program on this machine.

    A page from elsewhere can make a browser here send a request, but not with this Host and Origin.
    """
    try:
        host = urlsplit(f"//{request.host}").hostname or ""
    except ValueError:
        return False
    return is_loopback(host) and request.origin in (None, f"{request.scheme}://{request.host}")
