"""Loads a backbone from the Hugging Face Hub or a folder, and keeps the latest ones loaded."""

import gc
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import hf_hub_download
from transformers import MODEL_FOR_CAUSAL_LM_MAPPING, AutoConfig, AutoModelForCausalLM, AutoTokenizer
from transformers.utils import logging as transformers_logging

from pplm.backbones.causal import CausalBackbone, unsupported_model
from pplm.backbones.devices import choose_device, choose_dtype
from pplm.backbones.folders import Stamp, folder_revision, folder_stamp
from pplm.backbones.memory import keep_freed_memory
from pplm.backbones.protocol import Backbone
from pplm.errors import PplmError

_MODELS_KEPT = 2


def load_backbone(name: str, revision: str | None, device: torch.device, dtype: torch.dtype) -> Backbone[Any]:
    """Safetensors weights only, and no code from the model's repository."""
    transformers_logging.disable_progress_bar()
    try:
        source: dict[str, Any] = {"trust_remote_code": False}
        if Path(name).is_dir():
            found = folder_revision(Path(name))
        else:
            # The cache's folder is named for the commit, so every file below comes from the same one.
            found = source["revision"] = Path(hf_hub_download(name, "config.json", revision=revision)).parent.name
        if revision not in (None, found):
            raise PplmError(
                f"{name} has changed: the job has revision {revision}, but these files are {found}. Put the old "
                "files back and resume the job, or submit it again with no revision to use the new ones.",
                "model_changed",
            )
        config = AutoConfig.from_pretrained(name, **source)
        if type(config) not in MODEL_FOR_CAUSAL_LM_MAPPING or config.is_encoder_decoder:
            raise unsupported_model(name, (config.architectures or [config.model_type])[0])
        tokenizer = AutoTokenizer.from_pretrained(name, **source)
        model: Any = AutoModelForCausalLM.from_pretrained(name, dtype=dtype, use_safetensors=True, **source)
    except PplmError:
        raise
    except Exception as error:
        raise PplmError(
            f"Could not load {name}. Check its name and revision, the network and the disk. The cause: {error}",
            "model_unavailable",
        ) from error
    if device.type == "cpu":
        keep_freed_memory()
    return CausalBackbone(model.to(device), tokenizer, name, found)


@dataclass(frozen=True, eq=False)
class _Loaded:
    backbone: Backbone[Any]
    dtype: torch.dtype
    revisions: set[str | None]  # those that it answers to; None, if it was loaded as the model's current one
    stamp: Stamp

    def answers_to(self, name: str, revision: str | None, dtype: torch.dtype) -> bool:
        return self.backbone.provenance.model == name and self.dtype == dtype and revision in self.revisions


class LoadedBackbones:
    """The most recently used backbones on one device."""

    def __init__(self, device: str = "auto", dtype: str = "auto") -> None:
        self.device = choose_device(device)
        self.dtype = choose_dtype(dtype)
        self.before_unloading: list[Callable[[], None]] = []  # for whatever holds a backbone to let go of it
        self._loaded: list[_Loaded] = []

    def names(self) -> list[str]:
        return [loaded.backbone.provenance.model for loaded in self._loaded]

    def passes(self) -> int:
        """Changes for as long as any of them computes. Another thread may ask."""
        return sum(loaded.backbone.passes for loaded in list(self._loaded))

    def get(self, name: str, revision: str | None = None, dtype: str | None = None) -> Backbone[Any]:
        wanted = choose_dtype(dtype) if dtype else self.dtype
        stamp = folder_stamp(name)
        # Weights are mapped from their files, so a model whose folder has changed is not even the old one for sure.
        self._unload([each for each in self._loaded if each.backbone.provenance.model == name and each.stamp != stamp])
        matches = [each.answers_to(name, revision, wanted) for each in self._loaded]
        if any(matches):
            self._loaded.insert(0, self._loaded.pop(matches.index(True)))
            return self._loaded[0].backbone
        self._unload(self._loaded[_MODELS_KEPT - 1 :])
        backbone = load_backbone(name, revision, self.device, wanted)
        self._loaded.insert(0, _Loaded(backbone, wanted, {revision, backbone.provenance.model_revision}, stamp))
        return backbone

    def _unload(self, unwanted: list[_Loaded]) -> None:
        if unwanted:
            for let_go in self.before_unloading:
                let_go()
            while unwanted:
                self._loaded.remove(unwanted.pop())
            gc.collect()  # a backbone refers to itself, and the next one may need its memory
