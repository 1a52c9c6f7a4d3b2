"""A VAE whose decoder is a pretrained language model, and whose encoder is a fixed sum of that model's word vectors."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding_bag, normalize
from transformers import AutoModelForCausalLM

from pplm.models.trained.format import built, padded
from pplm.models.trained.pointers import Pointed, Pointers, Span
from pplm.models.trained.tokenizer import Mark
from pplm.models.trained.vae.network import Gaussian, VaeNetwork

# `lift` starts at zero and learns at the pretrained weights' rate. These set how fast each input comes to count.
Z_GAIN, _LABEL_GAIN = 0.25, 3.0
_INPUT_GAIN = 8.0  # times the size of the tokens' embeddings


class TunedNetwork(VaeNetwork):
    """z is a text's whitened vector under as much noise as makes its KL `free_bits` a unit. So it cannot drift.

    The decoder writes from z, or from a template: a text with blanks, which it reads first and then writes out whole.
    """

    pointers: Pointers

    def _build(self, about: dict[str, Any]) -> None:
        self.decoder = built(AutoModelForCausalLM, about["decoder"])
        self.encoder_length = about["max_text_tokens"]
        self.word_vectors = nn.Parameter(torch.zeros(self.tokenizer.size, self.latent_size), False)
        self.centre = nn.Parameter(torch.zeros(self.latent_size), False)
        self.lift = nn.Linear(self.latent_size + len(self.labels) + 1, 2 * self.decoder.config.hidden_size, bias=False)
        self.to_prior, self.flow = None, nn.ModuleList()
        self._log_variance = -2 * about["free_bits"]
        self._signal = math.sqrt(1 - math.exp(self._log_variance))

    def pool(self, texts: Sequence[list[int]], blanked_for: Tensor | None = None) -> Tensor:
        """Each text's vector, whose units have a variance of about 1."""
        tokens, present = padded([[*text, -1] for text in texts], self.device)
        sums = embedding_bag(tokens, self.word_vectors, mode="sum", per_sample_weights=present.float())
        return normalize(normalize(sums) - self.centre) * math.sqrt(self.latent_size)

    def posterior(self, pooled: Tensor, condition: Tensor) -> Gaussian:
        return Gaussian(pooled * self._signal, torch.full_like(pooled, self._log_variance))

    def conditioning(self, z: Tensor, labels: Tensor, is_exact: Tensor) -> Tensor:
        # Either way, the best guess at the text's vector.
        vector = z * torch.where(is_exact, 1 / self._signal, self._signal)
        return torch.cat([vector * Z_GAIN, labels * _LABEL_GAIN, is_exact], -1)

    def template(self, text: str, blanks: Sequence[Span]) -> Pointed:
        return self.pointers.source(text, [Mark(*span, self.about["tokens"]["blank"], True) for span in blanks])

    def forward(
        self, embeddings: Tensor, positions: Tensor, conditioning: Tensor, reached: Tensor | float = 1, **attention: Any
    ) -> Tensor:
        """The conditioning reaches a template too, but not the source of a pair."""
        first, last = (self.lift(conditioning)[:, None] * (reached if self.has_pairs else 1)).chunk(2, -1)
        inputs = embeddings + first * (_INPUT_GAIN * self.about["embedding_scale"])
        output = self.decoder.base_model(inputs_embeds=inputs, position_ids=positions, use_cache=False, **attention)
        hidden: Tensor = output.last_hidden_state + last
        return hidden
