"""The default models, with the facts about them that are needed before one is loaded."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import date
from itertools import filterfalse

from pplm.errors import invalid, quoted, suggest
from pplm.spec.model_options import AdapterOptions, ModelOptions


@dataclass(frozen=True)
class ModelFacts:
    hidden_size: int
    context_length: int
    causal: bool = True
    chat: bool = False
    is_multilingual: bool = False
    reads_clock: bool = False  # its chat template does


MULTILINGUAL_MODEL = "HuggingFaceTB/SmolLM3-3B"
KNOWN_MODELS = {
    "openai-community/gpt2": ModelFacts(768, 1024),
    "openai-community/gpt2-medium": ModelFacts(1024, 1024),
    "distilbert/distilgpt2": ModelFacts(768, 1024),
    "HuggingFaceTB/SmolLM2-135M": ModelFacts(576, 8192),
    "HuggingFaceTB/SmolLM2-135M-Instruct": ModelFacts(576, 8192, chat=True),
    "HuggingFaceTB/SmolLM2-360M-Instruct": ModelFacts(960, 8192, chat=True),
    MULTILINGUAL_MODEL: ModelFacts(2048, 65536, chat=True, is_multilingual=True, reads_clock=True),
    "distilbert/distilbert-base-uncased": ModelFacts(768, 512, causal=False),
    "google-bert/bert-base-uncased": ModelFacts(768, 512, causal=False),
    "google-bert/bert-base-cased": ModelFacts(768, 512, causal=False),
    "FacebookAI/roberta-base": ModelFacts(768, 512, causal=False),
}
ENGLISH_ENCODER = "intfloat/e5-small-v2"
MULTILINGUAL_ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
ENCODERS = {ENGLISH_ENCODER: "query: ", MULTILINGUAL_ENCODER: ""}  # each with what it was trained to read before a text
REMOTE = "remote:"  # before the name of a model on the server of PPLM_REMOTE_URL
SHORT_NAMES = {
    "gpt2": "openai-community/gpt2",
    "gpt2-medium": "openai-community/gpt2-medium",
    "distilgpt2": "distilbert/distilgpt2",
}


def full_name(model: str) -> str:
    return SHORT_NAMES.get(model, model)


def is_remote(model: str) -> bool:
    return model.startswith(REMOTE)


def can_generate(model: str) -> bool:
    return KNOWN_MODELS[model].causal if model in KNOWN_MODELS else not is_remote(model)


def checked_model(model: str, allowed: Collection[str] | None, field: str, trained: Collection[str] = ()) -> str:
    """The model's full name, if it can generate and is allowed. None allows any. `trained` are for suggestions."""
    name = full_name(model)
    usable = list(filter(can_generate, KNOWN_MODELS if allowed is None else allowed)) + list(trained)
    if is_remote(name):
        cause = "runs on another server, which gives no gradients, hidden states or logits to steer and score by"
        raise invalid(field, f"{quoted(model)} {cause}. Use it in a synthesize job, or use a local model here.")
    if allowed is not None and name not in allowed:
        short = [short for short, full in SHORT_NAMES.items() if full in usable]
        more = "PPLM_EXTRA_MODELS allows others."
        raise invalid(field, f"{quoted(model)} is not in PPLM_MODELS. {suggest(model, usable + short)} {more}")
    if not can_generate(name):
        cause = "is a masked model and cannot continue a text until a train_masked_lm job trains it"
        raise invalid(field, f"{quoted(model)} {cause}. {suggest('', usable)}")
    return name


def pin_options(
    spec: ModelOptions, model: str, allowed: Collection[str] | None, is_trained: bool, has_chats: bool
) -> None:
    """Check a spec's adapter, and write today's date into it if its chat template may ask for that."""
    check_adapter(spec, model, allowed, is_trained)
    if has_chats and (model not in KNOWN_MODELS or KNOWN_MODELS[model].reads_clock):
        spec.chat_date = spec.chat_date or date.today().isoformat()


def check_adapter(
    spec: AdapterOptions, model: str, allowed: Collection[str] | None, is_trained: bool, field: str = "spec.adapter"
) -> None:
    if spec.adapter_revision and not spec.adapter:
        raise invalid(f"{field}_revision", "needs an adapter. Name one, or remove it.")
    if spec.adapter and is_trained:
        raise invalid(field, f"is for a pretrained model, and {model} is a trained generator. Remove it.")
    if spec.adapter in (model, *KNOWN_MODELS, *SHORT_NAMES):
        raise invalid(field, f"{quoted(str(spec.adapter))} is a whole model. Name a LoRA adapter, or remove it.")
    if spec.adapter and allowed is not None and spec.adapter not in allowed:
        others = [each for each in allowed if each not in KNOWN_MODELS and each != model]
        fix = f"Add it to PPLM_EXTRA_MODELS. {suggest(spec.adapter, others) if others else ''}"
        raise invalid(field, f"{quoted(spec.adapter)} is not in PPLM_MODELS. {fix.strip()}")


def checked_base(model: str, allowed: Collection[str], field: str) -> str:
    """The full name of an allowed model that may be a masked one."""
    name, usable = full_name(model), [each for each in allowed if each not in KNOWN_MODELS or not can_generate(each)]
    usable = list(filterfalse(is_remote, usable))
    if name not in usable:
        cause = "is not a masked model" if name in allowed else "is not in PPLM_MODELS"
        raise invalid(field, f"{quoted(model)} {cause}. {suggest(model, usable) if usable else 'Add a BERT to it.'}")
    return name
