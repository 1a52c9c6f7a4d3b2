"""The language models that jobs may name."""

from flask import Blueprint, Response
from pydantic import BaseModel, Field

from pplm.catalog.models import KNOWN_MODELS, SHORT_NAMES, can_generate
from pplm.spec.generate import DEFAULT_MODEL
from pplm_api.operations import Operation, reply
from pplm_api.services import services

blueprint = Blueprint("models", __name__, url_prefix="/v1/models")


class LanguageModel(BaseModel):
    name: str
    aliases: list[str]
    default: bool = Field(description="Whether a job that names no model gets this one.")
    can_generate: bool = Field(description="False for a masked model.")
    context_length: int | None = Field(description="In tokens; null if only a worker can know.")


class LanguageModelList(BaseModel):
    items: list[LanguageModel]


@blueprint.get("")
@Operation(LanguageModelList)
def list_models() -> Response:
    """List the models in PPLM_MODELS"""
    items = [
        LanguageModel(
            name=name,
            aliases=[short for short, full in SHORT_NAMES.items() if full == name],
            default=name == DEFAULT_MODEL,
            can_generate=can_generate(name),
            context_length=KNOWN_MODELS[name].context_length if name in KNOWN_MODELS else None,
        )
        for name in services().settings.models
    ]
    return reply(LanguageModelList(items=items))
