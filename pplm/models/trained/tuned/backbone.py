"""A VAE with a fixed encoder as a backbone. A rewrite, or a step of an interpolation, is a template to fill in."""

import re
from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from pplm.models.requests import Context, PromptRequest
from pplm.models.trained.pointers import Span
from pplm.models.trained.tuned import cues
from pplm.models.trained.tuned.network import TunedNetwork
from pplm.models.trained.vae.backbone import LatentBackbone

_ALLOWED_EVIDENCE = 0.5  # for its old label, in what a rewrite keeps of a text
_FROM_TEMPLATES = ("rewrite", "interpolate")


class TunedBackbone(LatentBackbone):
    network: TunedNetwork

    def build_context(self, request: PromptRequest) -> Context:
        context = super().build_context(request)
        if request.task not in _FROM_TEMPLATES:
            return context
        text, blanks = (request.texts[0], []) if request.task == "rewrite" else _crossed(request.texts, request.share)
        if request.target_label and not blanks:
            own = self._label(text, request.source_label)
            if own != request.target_label:
                blanks = cues.telling_spans(self.network.about["cues"][own], text, _ALLOWED_EVIDENCE)
        tokens, spans = self.network.template(text, blanks)
        return Context([*tokens, self._start_id], is_reply=True, render=partial(self.network.pointers.render, spans))

    def conditioning(self, requests: Sequence[PromptRequest], contexts: Sequence[Context]) -> Tensor:
        conditioning = super().conditioning(requests, contexts)
        if requests[0].task in _FROM_TEMPLATES:
            conditioning[:, : self.network.latent_size] = conditioning[:, -1] = 0
        return conditioning

    def _encoded(
        self, texts: Sequence[str], labels: Sequence[str | None], targets: Sequence[str | None]
    ) -> tuple[Tensor, Tensor]:
        network = self.network
        own = list(map(self._label, texts, labels)) if network.labels else [None] * len(texts)
        one_hot = network.one_hot(self._numbers(own).clamp(min=0))
        with torch.no_grad():
            pooled = self._pooled(network.tokenizer.encode([text.lower() for text in texts]))
        return network.posterior(pooled, one_hot).mean, one_hot

    def _label(self, text: str, given: str | None) -> str:
        return given or cues.likeliest_label(self.network.about["cues"], text)


def _crossed(texts: Sequence[str], share: float) -> tuple[str, list[Span]]:
    """So much of the second text's beginning, a blank, and the rest of the first text."""
    first, second = texts
    if share in (0, 1):
        return second if share else first, []
    opening, ending = (re.findall(r"\S+\s*", text) for text in (second, first))
    kept = "".join(opening[: int(share * len(opening))])
    return f"{kept}_ {''.join(ending[int(share * len(ending)) + 1 :])}".rstrip(), [(len(kept.rstrip()), len(kept) + 1)]
