"""The evidence that a text is in a style: how much likelier it is under the fitted cache than under the plain one."""

from typing import Any

import torch
from torch import Tensor

from pplm.errors import invalid, quoted
from pplm.models.base import Backbone
from pplm.models.pretrained.weights import weights_digest
from pplm.spec.attributes.style import StyleDefinition
from pplm.spec.generation.steering import Steering
from pplm.steering.attribute import AttributeModel, JobContext, Texts
from pplm.steering.prompt import TokenizedPrompt
from pplm.training.cache_fitting import SLOTS, log_likelihoods

# Its first slots are those that a style perturbs, so stored styles depend on its wording.
PREFIX = "Here is one more text by the same writers, with the same kind of words, length and tone as all of theirs.\n\n"
SCALE_NATS = 4.0  # The score is the logistic function of the evidence over this.
_TOKENS_A_PASS = 512


def styled_context(backbone: Backbone[Any], prompt: TokenizedPrompt) -> list[int]:
    return [*backbone.context(PREFIX), *prompt.context[not prompt.is_reply :]]


class Style(AttributeModel):
    def __init__(self, backbone: Backbone[Any], delta: Tensor) -> None:
        super().__init__(backbone)
        self.delta = delta

    def score(self, texts: Texts) -> list[float]:
        backbone, evidence = self.backbone, list[float]()
        # A text that ended at once has no token but its end.
        pairs = [(p, own or backbone.eos_ids[:1]) for p, own in zip(texts.prompts, texts.token_ids, strict=True)]
        size = max(1, _TOKENS_A_PASS // max(len(prompt.context) + len(tokens) for prompt, tokens in pairs))
        for first in range(0, len(pairs), size):
            texts.raise_if_cancelled()
            own = pairs[first : first + size]
            styled = log_likelihoods(backbone, [(styled_context(backbone, p), tokens) for p, tokens in own], self.delta)
            evidence += (styled - log_likelihoods(backbone, [(each.context, tokens) for each, tokens in own])).tolist()
        return (torch.tensor(evidence) / SCALE_NATS).sigmoid().tolist()

    def extra_positions(self, steering: Steering | None) -> int:
        return len(self.backbone.context(PREFIX))


def load_style(style: StyleDefinition, job: JobContext) -> Style:
    backbone, name = job.backbone, f"the style {quoted(job.key)}"
    if backbone.provenance.general_backbone:
        cause = f"{name} changes the cache, and {job.spec.model} runs on its own cache here"
        raise invalid("spec.conditions", f"{cause}. Shorten the prompts or max_new_tokens, or remove the style.")
    shape = SLOTS, backbone.cache_bytes_per_token // backbone.cache_dtype.itemsize
    if (style.weights_digest, style.delta.shape) != (weights_digest(backbone.provenance), shape):
        cause = f"{name} was fitted to other weights than those of {style.model} in this job"
        raise invalid("spec.conditions", f"{cause}. Train it again, or use the revision that it was fitted to.")
    return Style(backbone, torch.tensor(style.delta, dtype=torch.float32, device=backbone.device))
