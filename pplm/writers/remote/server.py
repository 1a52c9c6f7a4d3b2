"""Asks an OpenAI-compatible server for many replies at once, and tells its faults apart."""

import re
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass, field
from email.utils import parsedate_to_datetime
from functools import cached_property
from threading import Thread
from typing import Any, NamedTuple, Protocol, Self

from pplm.errors import PplmError, WorkerFault, quoted

_REPLY_SECONDS, _CONNECT_SECONDS = 600, 10
_TICK_SECONDS = 0.1
# A step waits so long with no reply, and then leaves its worker to other jobs.
_PATIENCE_SECONDS, _PAUSE_SECONDS, _LONGEST_PAUSE = 8, 5, 3600
_FIRST_WAIT, _TRIES = 0.25, 3
_THOUGHT = re.compile(r"(?s)\s*(?:<think>(.*?)(?:</think>|\Z)|(.*?)</think>)")
_WORKER_FAULTS = {
    401: ("remote_unauthorized", "refused the key", "Check PPLM_REMOTE_KEY"),
    402: ("remote_unpaid", "wants to be paid", "Add credit"),
    403: ("remote_unauthorized", "refused the key", "Check PPLM_REMOTE_KEY, and that it may use this model"),
    404: ("model_unavailable", "has no such model or route", "Check the name, and that PPLM_REMOTE_URL ends in /v1"),
    405: ("model_unavailable", "has no such route", "Check that PPLM_REMOTE_URL ends in /v1"),
}


class RemoteSettings(Protocol):
    remote_url: str | None
    remote_key: str | None
    remote_concurrency: int


class Reply(NamedTuple):
    text: str = ""
    reasoning: str = ""
    finish_reason: str = ""
    prompt_tokens: int = 0
    completion_tokens: int = 0
    refusal: str = ""  # why the server would not take this one request


@dataclass
class _Busy(Exception):
    cause: str
    seconds: float | None = None  # that the server asks for
    status: int | None = None


@dataclass
class RemoteServer:
    url: str = field(repr=False)
    key: str | None = field(repr=False)
    concurrency: int

    @classmethod
    def of(cls, settings: RemoteSettings) -> Self:
        if not settings.remote_url:
            fix = "Set it to the base URL of an OpenAI-compatible server, such as http://localhost:8080/v1."
            raise WorkerFault(f"A remote model needs PPLM_REMOTE_URL, which is unset. {fix}", "model_unavailable")
        return cls(settings.remote_url, (settings.remote_key or "").strip(), settings.remote_concurrency)

    def models(self) -> list[str]:
        """Those that it lists, if it says."""
        import openai

        try:
            return [str(each.id) for each in self._client.models.list(timeout=_CONNECT_SECONDS).data]
        except (openai.APIError, AttributeError, TypeError, ValueError):
            return []

    def replies(
        self, bodies: Mapping[str, Mapping[str, Any]], raise_if_cancelled: Callable[[], None]
    ) -> Iterator[dict[str, Reply]]:
        """Each request's reply by its key, as they come. None that has come is lost to a fault of another request."""
        waiting, flying = deque(bodies), dict[Future[Reply], str]()
        heard_at = resume_at = time.monotonic()
        wait_seconds, fault = _FIRST_WAIT, None

        def send() -> None:
            while waiting and not fault and len(flying) < self.concurrency and time.monotonic() >= resume_at:
                key = waiting.popleft()
                flying[self._started(bodies[key])] = key

        while flying or (waiting and not fault):
            raise_if_cancelled()
            send()
            if not flying:
                time.sleep(_TICK_SECONDS)
            come = {}
            for future in wait(flying, _TICK_SECONDS, FIRST_COMPLETED).done:
                key, now = flying.pop(future), time.monotonic()
                try:
                    come[key], heard_at, wait_seconds = future.result(), now, _FIRST_WAIT
                except PplmError as error:
                    fault = error
                except _Busy as busy:
                    waiting.append(key)
                    if now >= resume_at:  # or else it was sent together with one that has set the wait
                        resume_at, wait_seconds = now + wait_seconds, 2 * wait_seconds
                    resume_at = max(resume_at, now + min(busy.seconds or 0, _LONGEST_PAUSE))
                    if resume_at - heard_at > _PATIENCE_SECONDS and not fault:
                        cause = f"The server of PPLM_REMOTE_URL {busy.cause}. The job goes on once it answers."
                        fault = WorkerFault(cause, "remote_unavailable", max(busy.seconds or 0, _PAUSE_SECONDS))
            send()  # before the caller takes its time over them
            if come:
                yield come
        if fault:
            raise fault

    @cached_property
    def _client(self) -> Any:
        import openai  # which takes half a second

        # Left out, these would come from the OPENAI_* variables, which are meant for another server.
        own: dict[str, Any] = {"api_key": self.key or "none", "organization": "", "project": ""}
        unsent = dict.fromkeys(("OpenAI-Organization", "OpenAI-Project"), openai.omit)
        timeout = openai.Timeout(_REPLY_SECONDS, connect=_CONNECT_SECONDS)
        return openai.OpenAI(base_url=self.url, timeout=timeout, max_retries=0, default_headers=unsent, **own)  # type: ignore[arg-type]

    def _started(self, body: Mapping[str, Any]) -> Future[Reply]:
        """On a thread of its own, since a pool's would keep a stopping process waiting for a slow server."""
        future, client = Future[Reply](), self._client

        def ask() -> None:
            try:
                future.set_result(self._reply_or_refusal(client, body))
            except Exception as error:
                future.set_exception(error)

        Thread(target=ask, name="remote", daemon=True).start()
        return future

    def _reply_or_refusal(self, client: Any, body: Mapping[str, Any]) -> Reply:
        """A request that gets a 500 each time, while a trivial one does not, would hold its job up for ever."""
        trivial = {name: 1 if name.endswith("_tokens") else value for name, value in body.items()}
        trivial["messages"], replies = [{"role": "user", "content": "Hello"}], []
        for _ in range(_TRIES):
            try:
                replies.append(reply := self._reply(client, body))
                break
            except _Busy as busy:
                if busy.status != 500 or busy.seconds:
                    raise
                replies.append(self._reply(client, trivial))
                reply = Reply(refusal=busy.cause)
        return reply._replace(
            prompt_tokens=sum(each.prompt_tokens for each in replies),
            completion_tokens=sum(each.completion_tokens for each in replies),
        )

    def _reply(self, client: Any, body: Mapping[str, Any]) -> Reply:
        import openai

        try:
            # `create` spends longer on checking a chat's types than on sending it.
            return _read(client.post("/chat/completions", body=body, cast_to=object))
        except openai.APITimeoutError:
            raise _Busy("took too long to answer") from None
        except openai.APIConnectionError:
            raise _Busy("cannot be reached") from None
        except openai.APIStatusError as error:
            said = self._scrubbed(error.body.get("message", error.body) if isinstance(error.body, dict) else error.body)
            status = 402 if error.code == "insufficient_quota" else error.status_code
            if known := _WORKER_FAULTS.get(status):
                cause = f"The server of PPLM_REMOTE_URL {known[1]} for {quoted(body['model'])}"
                # What a server says of a key may hold a part of it.
                said = "" if known[0] == "remote_unauthorized" else f" It said: {said}"
                raise WorkerFault(f"{cause}. {known[2]}, and resume the job.{said}", known[0]) from None
            if status in (408, 409, 429) or status >= 500:
                raise _Busy(f"answers {status} ({said})", _retry_after(error.response.headers), status) from None
            return Reply(refusal=said or str(status))
        except (AttributeError, LookupError, TypeError, ValueError):
            raise _Busy("answers with something other than a chat completion") from None

    def _scrubbed(self, said: object) -> str:
        text = " ".join(str(said or "").split())
        return (text.replace(self.key, "…") if self.key else text)[:300]


def _read(completion: Any) -> Reply:
    choice, usage = completion["choices"][0], completion.get("usage") or {}
    message = choice["message"]
    text, reasoning = message.get("content") or "", message.get("reasoning") or message.get("reasoning_content") or ""
    if thought := _THOUGHT.match(text):
        text, reasoning = text[thought.end() :], reasoning or thought[1] or thought[2] or ""
    # JSON may hold half of a surrogate pair, which no database takes.
    text, reasoning = (each.encode("utf-16", "surrogatepass").decode("utf-16", "replace") for each in (text, reasoning))
    counts = (int(usage.get(name) or 0) for name in ("prompt_tokens", "completion_tokens"))
    reason = "content_filter" if message.get("refusal") else str(choice.get("finish_reason"))
    return Reply(text.strip(), reasoning.strip().replace("\0", ""), reason, next(counts), next(counts))


def _retry_after(headers: Mapping[str, str]) -> float | None:
    """In seconds. The header gives those, or a date."""
    given = headers.get("retry-after", "")
    try:
        return float(given) if given[:1].isdigit() else parsedate_to_datetime(given).timestamp() - time.time()
    except ValueError:
        return None
