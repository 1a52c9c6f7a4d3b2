"""Calls a job's webhook as Standard Webhooks has it, and only on a host that the operator lists."""

import asyncio
import logging
from collections.abc import Collection
from datetime import UTC, datetime

import httpx
from standardwebhooks import Webhook

from pplm.errors import InvalidInput, invalid, quoted
from pplm.settings import Settings
from pplm.store.database import Database
from pplm.store.queue import webhooks
from pplm.store.queue.webhooks import DueCall
from pplm.version import __version__

TIMEOUT_SECONDS: float = 15
_PORTS = {"http": 80, "https": 443}
log = logging.getLogger(__name__)


def checked_url(text: str, hosts: Collection[str]) -> httpx.URL:
    """A webhook's URL, if its host is listed.

    Read by the library that makes the call, so that the host which is checked is the host which is called.
    """
    if not hosts:
        raise invalid("webhook", "this server calls no webhooks. Remove it, or have PPLM_WEBHOOK_HOSTS set there.")
    try:
        url = httpx.URL(text)
    except (httpx.InvalidURL, UnicodeError) as error:
        raise invalid("webhook", f"{quoted(text)} is no URL. Write such as https://hooks.example/path.") from error
    if url.scheme not in _PORTS or not 0 <= (url.port or 0) < 2**16:
        raise invalid("webhook", f"{quoted(text)} is no HTTP URL. Write such as https://hooks.example/path.")
    if url.userinfo:
        raise invalid("webhook", "holds a user or password. Remove them; the call is signed instead.")
    name = url.raw_host.decode().lower()
    host = f"[{name}]" if ":" in name else name
    with_port = f"{host}:{_PORTS[url.scheme] if url.port is None else url.port}"
    if host not in hosts and with_port not in hosts:
        raise invalid("webhook", f"{quoted(with_port)} is not in the server's PPLM_WEBHOOK_HOSTS. Have it added there.")
    return url


def send_due(settings: Settings, database: Database) -> int:
    """Make one attempt at some of the calls that are due, side by side, and return how many.

    A call that is cut short comes due again.
    """

    async def send_all() -> None:
        headers = {"Content-Type": "application/json", "User-Agent": f"pplm/{__version__}"}
        async with httpx.AsyncClient(headers=headers, follow_redirects=False, timeout=None) as client:
            await asyncio.gather(*(_attempt(settings, database, client, call) for call in calls))

    if calls := webhooks.claim_due(database):
        asyncio.run(send_all())
    return len(calls)


async def _attempt(settings: Settings, database: Database, client: httpx.AsyncClient, call: DueCall) -> None:
    error, is_final = None, False
    try:
        status = await asyncio.wait_for(_post(settings, client, call), TIMEOUT_SECONDS)
        if not httpx.codes.is_success(status):
            error = f"It answered {status}{', and redirects are not followed' if 300 <= status < 400 else ''}."
            is_final = status == httpx.codes.GONE
    except InvalidInput as refusal:
        error, is_final = str(refusal), True
    except TimeoutError:
        error = f"It did not answer within {TIMEOUT_SECONDS} s."
    except (httpx.HTTPError, httpx.InvalidURL) as failure:
        error = f"It could not be called ({type(failure).__name__})."
    log.info("Webhook attempt %d: %s", call.attempt, error or "It took the call.", extra={"job_id": call.job_id})
    await asyncio.to_thread(webhooks.record_attempt, database, call, error, is_final)


async def _post(settings: Settings, client: httpx.AsyncClient, call: DueCall) -> int:
    """Make one signed call and return its status. The answer's body is never read."""
    url = checked_url(call.url, settings.webhook_hosts)
    message, sent_at = f"msg_{call.job_id}_{call.number}", datetime.now(UTC)
    headers = {
        "webhook-id": message,
        "webhook-timestamp": str(int(sent_at.timestamp())),
        "webhook-signature": Webhook(str(settings.webhook_secret)).sign(message, sent_at, call.body),
    }
    async with client.stream("POST", url, content=call.body, headers=headers) as response:
        return response.status_code
