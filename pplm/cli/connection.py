"""The API that a command talks to."""

import httpx

from pplm.client import Client
from pplm.settings import Settings


def connect(settings: Settings) -> Client:
    """PPLM_URL, or else the real API called in this process, so that no port is opened."""
    if settings.url:
        return Client(settings.url, settings.api_token)

    from pplm_api.app import create_app

    return Client("http://localhost", settings.api_token, httpx.WSGITransport(create_app(settings)))


def call_webhooks(settings: Settings) -> None:
    """An API in this process has no thread for it. Calls that fail now are left for the next server."""
    from pplm.store.database import Database
    from pplm_api.webhooks import send_due

    send_due(settings, Database(settings))
