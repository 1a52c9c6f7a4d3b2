"""The API that a command talks to."""

from collections.abc import Iterable
from contextlib import closing
from pathlib import Path
from typing import Any
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

import click
import httpx

from pplm.client import Client
from pplm.client.calls import Calls
from pplm.errors import PplmError
from pplm.settings import Settings
from pplm.spec.job import Job


class Connection(Client):
    """A client of PPLM_URL, or else of the real API called in this process, so that no port is opened."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.is_embedded = not (settings.url or settings.database_url)
        if settings.url:
            self._calls = Calls(settings.url, settings.api_token)
        else:
            from pplm_api.app import create_app

            app = create_app(settings)
            self._calls = Calls("http://localhost", settings.api_token, _transport(app))
            if command := click.get_current_context(silent=True):
                command.call_on_close(lambda: app.extensions["pplm"].database.close(may_vacuum=True))

    def models(self) -> list[dict[str, Any]]:
        return list(self._calls.json("GET", "/v1/models")["items"])

    def with_uploads(self, job: dict[str, Any], folder: Path) -> dict[str, Any]:
        """The job with its files uploaded. A path is looked for in the job's folder, and then in the current one."""
        return self._with_uploads(job, folder)

    def job_or_dataset(self, id: str) -> Job | str:
        """The job with this id, or else the id itself, which is a dataset's."""
        for find in (self.get, self.dataset):
            try:
                return found if isinstance(found := find(id), Job) else id
            except PplmError as error:
                if error.code != "not_found":
                    raise
        raise PplmError(f"There is no job or dataset {id}. `pplm list` shows them.", "not_found")

    def has_workers(self) -> bool:
        return bool(self._calls.json("GET", "/v1/workers")["items"])


def _transport(app: WSGIApplication) -> httpx.WSGITransport:
    def call(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        # httpx hands over the path as text, where WSGI asks for its UTF-8 bytes read as Latin-1.
        return app(environ | {"PATH_INFO": environ["PATH_INFO"].encode().decode("latin-1")}, start_response)

    return httpx.WSGITransport(call)


def call_webhooks(settings: Settings) -> None:
    """Make the webhook calls that are due.

    An API in this process has no thread for it. Calls that fail now are left for the next server.
    """
    from pplm.store.database import Database
    from pplm_api.webhooks import send_due

    with closing(Database(settings)) as database:
        send_due(settings, database)
