"""A trained network as one safetensors file: its weights by name, and JSON that says how to build it."""

import json
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn
from transformers import AutoConfig

from pplm.errors import WorkerFault
from pplm.models.trained.pointers import Pointers
from pplm.models.trained.tokenizer import TextTokenizer

FORMAT = 2  # the first had no pointers


class Network(nn.Module, ABC):
    """A stock language model with its tokenizer. The names of its parameters are part of the format."""

    head: nn.Linear
    start_id: int
    end_id: int
    context_length: int

    def __init__(self, about: dict[str, Any]) -> None:
        """about: its `kind`, configuration and vocabulary, and its `origin`: the revisions that it started from."""
        super().__init__()
        self.about = about
        self.tokenizer = TextTokenizer(about["speller"])
        self.pointers = Pointers(about["pointers"], self.tokenizer) if "pointers" in about else None

    @property
    @abstractmethod
    def language_model(self) -> Any:
        """The stock model that writes."""

    def embed(self, tokens: Tensor) -> Tensor:
        embeddings: Tensor = self.language_model.get_input_embeddings()(tokens)
        return embeddings

    def facts(self) -> dict[str, Any]:
        """What the API needs in order to check a job without loading it."""
        about = self.about
        has_pairs = about.get("has_pairs", about.get("objective") == "seq2seq")
        own = {"objective": about.get("objective"), "labels": about.get("labels", []), "has_pairs": has_pairs}
        return {"kind": about["kind"], "context_length": self.context_length, **own}

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def to_bytes(self, more: Mapping[str, Tensor] = {}) -> bytes:
        # Parameters and not the state, which names a tied weight twice.
        tensors = {**dict(self.named_parameters()), **more, "about": as_tensor({"format": FORMAT, **self.about})}
        return safetensors.torch.save({name: each.detach().cpu().contiguous() for name, each in tensors.items()})


def read_about(tensors: Mapping[str, Tensor]) -> dict[str, Any]:
    about: dict[str, Any] = from_tensor(tensors["about"])
    if about["format"] > FORMAT:
        raise WorkerFault("A later release of pplm trained this model. Upgrade this worker.", "model_unavailable")
    return about


def as_tensor(value: Any) -> Tensor:
    return torch.frombuffer(bytearray(json.dumps(value, sort_keys=True).encode()), dtype=torch.uint8)


def from_tensor(tensor: Tensor) -> Any:
    return json.loads(tensor.numpy().tobytes())


def saved_config(config: Any, **changes: Any) -> dict[str, Any]:
    saved: dict[str, Any] = config.to_dict()
    return {name: value for name, value in saved.items() if name not in ("_name_or_path", "auto_map")} | changes


def built(auto: Any, config: Mapping[str, Any], **options: Any) -> Any:
    """A stock model with random weights."""
    return auto.from_config(AutoConfig.for_model(**config), dtype=torch.float32, **options)


def padded(rows: list[list[int]], device: torch.device) -> tuple[Tensor, Tensor]:
    """The rows filled out on the right with 0, and which slots are theirs. Both [rows, longest]."""
    width = max(map(len, rows))
    tokens = torch.tensor([row + [-1] * (width - len(row)) for row in rows], dtype=torch.long, device=device)
    return tokens.clamp(min=0), tokens >= 0
