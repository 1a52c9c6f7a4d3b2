"""Sentence encoders, which give texts of like meaning vectors that lie close together."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn.functional import normalize

from pplm.models.int8.products import has_int8_kernel
from pplm.models.int8.quantization import forget_originals, quantize
from pplm.models.pretrained.files import load_encoder
from pplm.spec.known_models import ENCODERS

_TOKENS = 128  # that are read of a text
_CHARACTERS = 2_000  # which hold at least so many tokens, and bound the tokenizer's time
_TOKENS_A_BATCH = 2_048


class Encoder:
    def __init__(self, name: str, revision: str | None, device: torch.device) -> None:
        model, self._tokenizer, self.revision = load_encoder(name, revision)
        self.name, self._model = name, quantize(model, device) if has_int8_kernel(device) else model.to(device)
        forget_originals(self._model)

    @torch.inference_mode()
    def embed(self, texts: Sequence[str], raise_if_cancelled: Callable[[], None] = lambda: None) -> NDArray[np.float16]:
        """Each text's mean hidden state, of length 1. [texts, size]."""
        embeddings = np.zeros((len(texts), self._model.config.hidden_size), np.float16)
        read = [ENCODERS[self.name] + text[:_CHARACTERS] for text in texts]
        tokens = self._tokenizer(read, truncation=True, max_length=_TOKENS).input_ids if texts else []
        waiting = sorted(range(len(texts)), key=lambda at: len(tokens[at]))
        while waiting:
            raise_if_cancelled()
            batch = [waiting.pop() for _ in range(min(len(waiting), _TOKENS_A_BATCH // len(tokens[waiting[-1]])))]
            inputs = self._tokenizer.pad({"input_ids": [tokens[at] for at in batch]}, return_tensors="pt")
            inputs = inputs.to(self._model.device)
            sums = (self._model(**inputs).last_hidden_state * inputs.attention_mask[..., None]).sum(1)
            embeddings[batch] = normalize(sums).cpu().numpy()
        return embeddings
