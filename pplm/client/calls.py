"""Calls to the API: their errors as exceptions, and trying again."""

import time
from collections.abc import Callable
from functools import cache
from typing import IO, Any, TypeVar

import httpx
from tenacity import Retrying, retry_if_exception, wait_fixed

from pplm.errors import DiskFull, FieldError, InvalidInput, PplmError, Unavailable

Result = TypeVar("Result")
RETRY_SECONDS = 60
_PAUSE_SECONDS = 1
_TRY_AGAIN = (429, 502, 503, 504)


class Calls:
    """Requests to one server.

    A server that has never been reached is an error at once. After that, its absence is waited out.
    """

    def __init__(self, url: str, token: str | None, transport: httpx.BaseTransport | None = None) -> None:
        headers = {"Authorization": f"Bearer {token.strip()}"} if token else {}
        self.http = httpx.Client(
            base_url=url, headers=headers, transport=transport, timeout=httpx.Timeout(120, connect=5)
        )
        self._was_reached = False

    def json(self, method: str, path: str, may_repeat: bool = True, **options: Any) -> Any:
        """Make a request and return its answer's JSON. A parameter that is None is left out."""
        options["params"] = _given(options.get("params", {}))
        response = self._retrying(lambda: self._checked(self.http.request(method, path, **options)), may_repeat)
        return response.json() if response.content else None

    def download(self, path: str, params: dict[str, Any], file: IO[bytes]) -> None:
        def attempt() -> None:
            file.seek(0)
            file.truncate()
            with self.http.stream("GET", path, params=_given(params)) as response:
                file.writelines(self._checked(response).iter_bytes())

        self._retrying(attempt, may_repeat=True)

    def _checked(self, response: httpx.Response) -> httpx.Response:
        self._was_reached = True
        if response.is_success:
            return response
        response.read()
        kind: type[PplmError] = Unavailable if response.status_code in _TRY_AGAIN else PplmError
        if response.headers.get("Content-Type") != "application/problem+json":
            raise kind(f"{response.url.host} answered {response.status_code}, but not as pplm does. Check PPLM_URL.")
        problem = response.json()
        if problem["code"] == InvalidInput.code:
            raise InvalidInput(*(FieldError(each["field"], each["message"]) for each in problem["errors"]))
        error = (PplmError if problem["code"] == DiskFull.code else kind)(problem["detail"], problem["code"])
        error.status = response.status_code
        raise error

    def _retrying(self, call: Callable[[], Result], may_repeat: bool) -> Result:
        # From the first failure, since a download may break long after it began.
        deadline = cache(lambda: time.monotonic() + RETRY_SECONDS)
        retrying = Retrying(
            retry=retry_if_exception(lambda error: may_repeat and self._is_transient(error)),
            wait=wait_fixed(_PAUSE_SECONDS),
            stop=lambda _: time.monotonic() >= deadline(),
            reraise=True,
        )
        try:
            return retrying(call)
        except (httpx.TransportError, Unavailable) as error:
            where = self.http.base_url.copy_with(userinfo=b"")
            raise Unavailable(f"{where} does not serve: {error}. Start the server, or check PPLM_URL.") from error

    def _is_transient(self, error: BaseException) -> bool:
        self._was_reached |= isinstance(error, httpx.ReadError | httpx.ReadTimeout | httpx.RemoteProtocolError)
        return self._was_reached and isinstance(error, httpx.TransportError | Unavailable)


def _given(params: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in params.items() if value is not None}
