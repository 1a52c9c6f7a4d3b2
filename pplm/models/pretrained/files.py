"""Stock models from the Hugging Face Hub or a folder. Safetensors weights only, and no code from their repository."""

from collections.abc import Callable
from copy import deepcopy
from pathlib import Path
from typing import Any, NamedTuple

import torch
from transformers import (
    MODEL_FOR_CAUSAL_LM_MAPPING,
    MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING,
    AutoConfig,
    AutoModel,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    AutoModelForMaskedLM,
    AutoModelForTokenClassification,
    AutoTokenizer,
    PreTrainedModel,
)
from transformers.utils import logging as transformers_logging

from pplm.errors import PplmError, WorkerFault
from pplm.models.memory import is_out_of_memory
from pplm.models.pretrained.adapters import CONFIG_FILE
from pplm.models.pretrained.folders import checked_revision

_MASKED_TYPES = ("bert", "distilbert", "roberta")
_TOKENIZER_FILES = ("tokenizer*", "vocab*", "*.model", "tekken.json")
_FEWEST_TOKENS = 3
_SPARE_TOKENS = 8  # that a tokenizer may have past the model's, such as one for padding


class Pretrained(NamedTuple):
    model: Any
    tokenizer: Any
    revision: str


def unsupported_model(name: str, cause: str) -> PplmError:
    return PplmError(f"{name} {cause}. Use a causal language model such as GPT-2, Llama or Qwen.", "unsupported_model")


def load_causal(
    name: str,
    revision: str | None = None,
    dtype: torch.dtype | str = torch.float32,
    check_size: Callable[[int], None] = lambda _: None,
) -> Pretrained:
    """A causal model's text part. dtype: "auto" keeps that of the files. check_size: is told the parameters first."""

    def loader(config: Any) -> Any:
        is_causal = type(config) in MODEL_FOR_CAUSAL_LM_MAPPING
        if config.is_encoder_decoder or not (is_causal or type(config) in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING):
            kind = (config.architectures or [config.model_type])[0]
            raise unsupported_model(name, f"is a {kind}, which does not continue a text")
        auto: Any = AutoModelForCausalLM if is_causal else AutoModelForImageTextToText
        with torch.device("meta"):
            check_size(_text_only(auto.from_config(deepcopy(config))).num_parameters())
        return auto

    return _load(name, revision, dtype, loader)


def load_masked(name: str, revision: str | None = None) -> Pretrained:
    def loader(config: Any) -> Any:
        if config.model_type not in _MASKED_TYPES:
            raise PplmError(
                f"{name} is a {config.model_type} model. Use a BERT, DistilBERT or RoBERTa.", "unsupported_model"
            )
        return AutoModelForMaskedLM

    return _load(name, revision, torch.float32, loader)


def load_encoder(name: str, revision: str | None) -> Pretrained:
    return _load(name, revision, torch.float32, lambda _: AutoModel)


def load_token_classifier(name: str) -> Pretrained:
    return _load(name, None, "auto", lambda _: AutoModelForTokenClassification)


def _load(name: str, revision: str | None, dtype: torch.dtype | str, loader: Callable[[Any], Any]) -> Pretrained:
    """loader: gives the class that loads a configuration, or refuses it."""
    host_hook = transformers_logging.set_tqdm_hook(lambda _, given, named: transformers_logging.EmptyTqdm(*given))
    try:
        if Path(name, CONFIG_FILE).exists() and not Path(name, "config.json").exists():
            raise _incomplete(name, "is an adapter", "Give it as adapter, and the model that it is for as model")
        found = checked_revision(name, "config.json", revision)
        source: dict[str, Any] = {"trust_remote_code": False}
        if not Path(name).is_dir():
            source["revision"] = found  # so that every file comes from one commit
        auto = loader(AutoConfig.from_pretrained(name, **source))
        tokenizer = _tokenizer(name, source)
        model, report = auto.from_pretrained(
            name, dtype=dtype, use_safetensors=True, output_loading_info=True, **source
        )
        _check_whole(name, _text_only(model), tokenizer, set(report["missing_keys"]))
        return Pretrained(model, tokenizer, found)
    except PplmError:
        raise
    except Exception as error:
        if is_out_of_memory(error):
            raise
        raise WorkerFault(
            f"Could not load {name}. Check its name and revision, the network and the disk. The cause: {error}",
            "model_unavailable",
        ) from error
    finally:
        transformers_logging.set_tqdm_hook(host_hook)


def _tokenizer(name: str, source: dict[str, Any]) -> Any:
    lacking = _incomplete(name, "has no tokenizer", "Save the model's own beside it, with tokenizer.save_pretrained")
    if Path(name).is_dir() and not any(any(Path(name).glob(pattern)) for pattern in _TOKENIZER_FILES):
        raise lacking
    try:
        # Where mistral-common is installed, transformers would wrap that, which has no template and no added tokens.
        tokenizer = AutoTokenizer.from_pretrained(name, mistral_format=False, **source)
    except (ImportError, ValueError) as error:
        fix = f"Put the model's own tokenizer.json beside it. The cause: {' '.join(str(error).split()).rstrip('.')}"
        raise _incomplete(name, "has no tokenizer that can be read", fix) from error
    # With no vocabulary to read, transformers makes a tokenizer of the special tokens alone.
    if len(tokenizer.get_vocab().keys() - tokenizer.get_added_vocab().keys()) < _FEWEST_TOKENS:
        raise lacking
    return tokenizer


def _text_only(model: Any) -> Any:
    """The model without its towers for images and sound, which no text passes through."""
    if hasattr(base := model.base_model, "language_model"):
        for name, part in list(base.named_children()):
            if isinstance(part, PreTrainedModel) and name != "language_model":
                setattr(base, name, None)
    return model


def _check_whole(name: str, model: Any, tokenizer: Any, missing: set[str]) -> None:
    """Refuse a model that transformers has filled out with random weights, or that another's tokenizer came with."""
    if lacking := sorted(missing & model.state_dict().keys()):
        cause = f"lacks {len(lacking):,} of the weights of a {type(model).__name__}, such as {lacking[0]}"
        raise _incomplete(name, cause, "Save or download the whole model again, with its output layer")
    if tokenizer.vocab_size > (size := len(model.get_input_embeddings().weight)) + _SPARE_TOKENS:
        cause = f"has {size:,} tokens, but its tokenizer has {tokenizer.vocab_size:,}"
        raise _incomplete(name, cause, "Save the model's own tokenizer beside it")


def _incomplete(name: str, cause: str, fix: str) -> PplmError:
    return WorkerFault(f"Could not load {name}: it {cause}. {fix}.", "model_unavailable")
