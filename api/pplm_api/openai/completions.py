"""OpenAI's routes for models, completions and chats. A request waits on the line for its job."""

import json
import logging
import time
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from typing import Any

from flask import Response, jsonify, request

from pplm.errors import Conflict, NotFound, PplmError, Unavailable, as_failure, quoted, suggest
from pplm.spec.job import Failure
from pplm.spec.known_models import can_generate, full_name
from pplm.spec.sample import Sample
from pplm.store import erasure
from pplm.store.database import FULL_DISK
from pplm.store.queue import jobs, requests
from pplm.store.queue.requests import RequestState
from pplm.store.results import models, samples
from pplm_api.admission import admit
from pplm_api.openai import PREFIX
from pplm_api.openai.errors import JobFailed, error_body, job_error, renaming
from pplm_api.openai.replies import Json, Reply, fingerprint, usage
from pplm_api.openai.requests import CHOICES, ChatRequest, CompletionRequest, GenerationRequest
from pplm_api.operations import Routes
from pplm_api.services import end_turn, services

routes = Routes("openai_completions", PREFIX)
# Long enough for a worker to start, or to be restarted.
NO_WORKER_SECONDS = 60.0
_LOOK_SECONDS = 0.25
_KEEP_ALIVE_SECONDS = 15
log = logging.getLogger(__name__)


@routes.get("/models")
def openai_list_models() -> Json:
    return {"object": "list", "data": list(_models().values())}


@routes.get("/models/<path:name>")
def openai_get_model(name: str) -> Json:
    known = _models()
    if not (model := known.get(name) or known.get(full_name(name))):
        raise NotFound(f"There is no model {quoted(name)}. {suggest(name, known)}", "model_not_found")
    return model


@routes.post("/completions")
def openai_complete(body: CompletionRequest) -> Response:
    return _answer(body)


@routes.post("/chat/completions")
def openai_chat(body: ChatRequest) -> Response:
    return _answer(body)


def _models() -> dict[str, Json]:
    created = dict.fromkeys(filter(can_generate, services().settings.models), 0)
    created |= {each.name: int(each.created_at.timestamp()) for each in models.list_models(services().database)}
    return {name: {"id": name, "object": "model", "created": at, "owned_by": "pplm"} for name, at in created.items()}


def _answer(asked: GenerationRequest) -> Response:
    pending = Pending(asked, request.environ.get("waitress.client_disconnected", lambda: False))
    end_turn()
    if asked.stream:
        try:
            pending.wait_for_prepare()
        except BaseException:
            pending.close()
            raise
        unbuffered = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
        response = Response(pending.events(), headers=unbuffered, mimetype="text/event-stream")
        response.call_on_close(pending.close)
    else:
        with closing(pending):
            response = jsonify(pending.answer())
    response.headers["X-Request-Id"] = pending.job_id
    return response


class Pending:
    """Submits a request's job. Only that needs Flask's context, so a stream can go on after its route has returned."""

    def __init__(self, asked: GenerationRequest, client_has_gone: Callable[[], bool]) -> None:
        self._asked, self._client_has_gone, self._services = asked, client_has_gone, services()
        spec = asked.settings() | {"prompts": asked.prompts(), "seed": asked.job_seed()}
        name = "Chat completion" if isinstance(asked, ChatRequest) else "Completion"
        with renaming(asked.parameter):
            accepted = admit({"name": name, "metadata": asked.job_metadata(), "spec": spec}, None)
        self._watch = self._services.watcher.open()
        try:
            # Log-probabilities are known only at the end, and belong in the same chunk as their text.
            streams = asked.stream and asked.alternatives() is None
            self.job_id, self._created = requests.create_request(
                self._services.database, accepted, streams, asked.retention()
            )
        except BaseException:
            self._services.watcher.close(self._watch)
            raise
        log.info("Accepted, with %d samples", accepted.new.spec.total(), extra={"job_id": self.job_id})
        self._watch.queue = accepted.needs.model or self._services.settings.models[0]
        self._watch.job_id = self.job_id
        self._echoed = asked.prompt if isinstance(asked, CompletionRequest) and asked.echo else []
        self._is_closed = False

    def close(self) -> None:
        """Cancel the job if it has not ended, and delete it if the request has `store: false`."""
        if self._is_closed:
            return
        self._is_closed, about = True, {"job_id": self.job_id}
        self._services.watcher.close(self._watch)
        try:
            if self._watch.state.is_active:
                with suppress(Conflict, NotFound), self._services.turns:
                    jobs.cancel_job(self._services.database, self.job_id)
                    log.info("Cancelled, since its request has ended", extra=about)
            if self._asked.retention() == "answer":
                with self._services.turns:
                    erasure.delete_answered(self._services.database, self.job_id)
        except Unavailable as error:
            log.warning("Its request has ended, but it is left to expire. %s", error, extra=about)

    def answer(self) -> Json:
        *_, last = self._states()
        return self._reply().whole(self._samples(), self.job_id, last.warnings)

    def wait_for_prepare(self) -> None:
        """Wait until a worker has checked the prompts, so that a stream's refusal can still have its own status."""
        next(state for state in self._states() if state.is_prepared)

    def events(self) -> Iterator[bytes]:
        """The answer as server-sent events."""
        with_usage = {"usage": None} if self._asked.stream_options.include_usage else {}
        try:
            for chunk in self._chunks():
                yield b": waiting\n\n" if chunk is None else _event(chunk if "usage" in chunk else chunk | with_usage)
        except PplmError as error:
            yield _event(error_body(error.status, Failure(**as_failure(error)))[1])
        self.close()
        yield b"data: [DONE]\n\n"

    def _reply(self) -> Reply:
        """Needs a job that has been prepared."""
        named = isinstance(self._asked, ChatRequest), self.job_id, int(self._created.timestamp()), self._asked.model
        return Reply(*named, fingerprint(self._watch.state.resolved), bool(self._echoed))

    def _chunks(self) -> Iterator[Json | None]:
        """The stream's chunks, with None where it has been silent for so long that a proxy might hang up."""
        reply, n = self._reply(), self._asked.n
        if reply.is_chat:
            yield from map(reply.opening, range(n))
        yield from (reply.piece(at, self._echoed[at // n]) for at in range(n * len(self._echoed)))
        sent: dict[int, str] = {}
        spoke_at = time.monotonic()
        for state in self._states():
            for index, text in state.texts.items():
                # A worker that has taken over from another starts the text again.
                if text.startswith(sent.get(index, "")) and (more := text[len(sent.get(index, "")) :]):
                    sent[index], spoke_at = text, time.monotonic()
                    yield reply.piece(index, more)
            if time.monotonic() - spoke_at > _KEEP_ALIVE_SECONDS:
                spoke_at = time.monotonic()
                yield None
        made = self._samples()
        for sample in made:
            if not sample.completion.startswith(begun := sent.get(sample.index, "")):
                raise JobFailed("The text was made again, and differs from what was sent. Ask again.", "text_changed")
            if (rest := sample.completion[len(begun) :]) or sample.logprobs is not None:
                yield reply.piece(sample.index, rest, sample)
            yield reply.closing(sample, self.job_id, state.warnings)
        if self._asked.stream_options.include_usage:
            yield reply.chunk([]) | {"usage": usage(made)}

    def _states(self) -> Iterator[RequestState]:
        """The job's state at each change and a few times a second, until it has succeeded. Raises if it will not."""
        look_at = time.monotonic() + NO_WORKER_SECONDS
        while True:
            self._watch.changed.clear()
            state = self._watch.state
            if not state.is_active and state.status != "succeeded":
                with renaming(self._asked.parameter):
                    raise job_error(self.job_id, state.error)
            yield state
            if not state.is_active:
                return
            if self._client_has_gone():
                raise JobFailed("The connection was closed, so the request's job is cancelled.", "cancelled", 409)
            if time.monotonic() > look_at:
                with self._services.turns:
                    job = jobs.get_job(self._services.database, self.job_id)
                    if (reason := job.waiting) and not job.behind:
                        raise Unavailable(reason, "disk_full" if reason == FULL_DISK else "no_worker")
                look_at = time.monotonic() + NO_WORKER_SECONDS
            self._watch.changed.wait(_LOOK_SECONDS)

    def _samples(self) -> list[Sample]:
        with self._services.turns:
            pages = samples.read_in_order(self._services.database, self.job_id, CHOICES)
            return [sample for page in pages for sample in page]


def _event(data: Any) -> bytes:
    return f"data: {json.dumps(data)}\n\n".encode()
