"""OpenAI's routes for models, completions and chats."""

from contextlib import closing
from typing import Any

from flask import Blueprint, Response, jsonify, request

from pplm.errors import NotFound, quoted, suggest
from pplm.spec.known_models import can_generate, full_name
from pplm.spec.parsing import parse
from pplm.store.results import models
from pplm_api.openai import PREFIX
from pplm_api.openai.pending import Pending
from pplm_api.openai.requests import ChatRequest, CompletionRequest, GenerationRequest
from pplm_api.operations import json_body
from pplm_api.services import services
from pplm_api.turns import end_turn

blueprint = Blueprint("openai_completions", __name__, url_prefix=PREFIX)


@blueprint.get("/models")
def openai_list_models() -> Response:
    return jsonify({"object": "list", "data": list(_models().values())})


@blueprint.get("/models/<path:name>")
def openai_get_model(name: str) -> Response:
    known = _models()
    if not (model := known.get(name) or known.get(full_name(name))):
        raise NotFound(f"There is no model {quoted(name)}. {suggest(name, known)}", "model_not_found")
    return jsonify(model)


@blueprint.post("/completions")
def openai_complete() -> Response:
    return _answer(parse(CompletionRequest, json_body()))


@blueprint.post("/chat/completions")
def openai_chat() -> Response:
    return _answer(parse(ChatRequest, json_body()))


def _models() -> dict[str, dict[str, Any]]:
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
