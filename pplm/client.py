"""The calls to the HTTP API that the commands make."""

import time
from collections.abc import Callable, Iterator
from typing import IO, Any, TypeVar

import httpx

from pplm.errors import DiskFull, PplmError, Unavailable
from pplm.spec import limits
from pplm.spec.attributes import NewAttribute
from pplm.spec.job import Job
from pplm.spec.sample import Sample

Result = TypeVar("Result")
_RETRY_SECONDS = 60
_TRY_AGAIN = (429, 502, 503, 504)


class Client:
    """Calls on jobs are safe to repeat, so once the server has answered, a restart of it is waited out."""

    def __init__(self, url: str, token: str | None, transport: httpx.BaseTransport | None = None) -> None:
        headers = {"Authorization": f"Bearer {token.strip()}"} if token else {}
        self._http = httpx.Client(
            base_url=url, headers=headers, transport=transport, timeout=httpx.Timeout(120, connect=5)
        )
        self._has_answered = False

    def submit(self, body: bytes, idempotency_key: str) -> Job:
        headers = {"Content-Type": "application/json", "Idempotency-Key": idempotency_key}
        return self._job(self._http.build_request("POST", "/v1/jobs", content=body, headers=headers))

    def get(self, job_id: str) -> Job:
        return self._job(self._http.build_request("GET", f"/v1/jobs/{job_id}"))

    def cancel(self, job_id: str) -> Job:
        return self._job(self._http.build_request("POST", f"/v1/jobs/{job_id}/cancel"))

    def resume(self, job_id: str) -> Job:
        return self._job(self._http.build_request("POST", f"/v1/jobs/{job_id}/resume"))

    def samples(self, job_id: str) -> Iterator[Sample]:
        """Those stored so far."""
        query: dict[str, Any] = {"limit": limits.PAGE}
        while True:
            page = self._json(self._http.build_request("GET", f"/v1/jobs/{job_id}/samples", params=query))
            yield from map(Sample.model_validate, page["items"])
            if len(page["items"]) < limits.PAGE:
                return
            query["after"] = page["next"]

    def store_attribute(self, new: NewAttribute) -> Any:
        """Tried once, since every call makes a version."""
        return self._json(self._http.build_request("POST", "/v1/attributes", json=new.model_dump()), patience=0)

    def export(self, job_id: str, form: str, file: IO[bytes]) -> None:
        def download() -> None:
            file.seek(0)
            file.truncate()
            with self._http.stream("GET", f"/v1/jobs/{job_id}/export", params={"format": form}) as response:
                file.writelines(self._checked(response).iter_bytes())

        self._retrying(download)

    def _job(self, request: httpx.Request) -> Job:
        return Job.model_validate(self._json(request))

    def _json(self, request: httpx.Request, patience: float = _RETRY_SECONDS) -> Any:
        return self._retrying(lambda: self._checked(self._http.send(request)).json(), patience)

    def _checked(self, response: httpx.Response) -> httpx.Response:
        self._has_answered = True
        if response.is_success:
            return response
        response.read()
        kind: type[PplmError] = Unavailable if response.status_code in _TRY_AGAIN else PplmError
        if response.headers.get("Content-Type") != "application/problem+json":
            raise kind(f"{response.url.host} answered {response.status_code}, but not as pplm does. Check PPLM_URL.")
        if response.json()["code"] == DiskFull.code:
            kind = PplmError
        error = kind(response.json()["detail"], response.json()["code"])
        error.status = response.status_code
        raise error

    def _retrying(self, call: Callable[[], Result], patience: float = _RETRY_SECONDS) -> Result:
        deadline = time.monotonic() + patience
        while True:
            try:
                return call()
            except (httpx.TransportError, Unavailable) as error:
                if not self._has_answered or time.monotonic() > deadline:
                    where = self._http.base_url.copy_with(userinfo=b"")
                    raise Unavailable(
                        f"{where} does not serve: {error}. Start the server, or check PPLM_URL."
                    ) from error
                time.sleep(1)
