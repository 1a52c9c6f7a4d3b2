"""Each chunk finds the personal details of some texts, and `finish` fits the cache to them as masked."""

import math
from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any

import torch
from pydantic import TypeAdapter
from torch import Tensor

from pplm.decode.batching import Ranges, cut
from pplm.errors import invalid
from pplm.jobs.pipeline import Output, Pipeline, Plan, Result, Step, provenance
from pplm.jobs.products import NewAttribute
from pplm.jobs.train_style.spec import StyleSpec
from pplm.models.base import Backbone
from pplm.models.pretrained.weights import weights_digest
from pplm.models.requests import PromptRequest, Refused
from pplm.privacy.details import Detail
from pplm.privacy.masking import CHARACTERS, MaskedText, Masking, find_details, is_common_word
from pplm.spec.attributes.style import StyleDefinition
from pplm.steering.prompt import TokenizedPrompt
from pplm.steering.style.model import styled_context
from pplm.text.words import WORD_PART
from pplm.training.cache_fitting import Pair, fit_cache, log_likelihoods, whole_text

TEXTS_A_CHUNK = 128
_ONE_IN = 8  # is held out
_Found = TypeAdapter(dict[int, list[Detail]])


class StylePipeline(Pipeline[StyleSpec]):
    long_phases = ("work", "finish")

    def plan(self, step: Step) -> Plan:
        backbone = step.backbones.for_spec(self.spec)
        if backbone.provenance.general_backbone:
            cause = f"{self.spec.model} runs on its own cache, which no gradient reaches"
            raise invalid("spec.model", f"{cause}. Use another model, or give the texts to a synthesize job.")
        return Plan(provenance(backbone), list(cut([(0, len(self._texts))], TEXTS_A_CHUNK)))

    def run(self, chunk: Ranges, step: Step) -> Output:
        own = [at for each in chunk for at in range(*each)]
        found = find_details([self._texts[at] for at in own], self.spec.mask, step.raise_if_cancelled)
        return Output(checkpoint=_Found.dump_json(dict(zip(own, found, strict=True))), units=len(own))

    def finish(self, step: Step) -> Result:
        spec, backbone = self.spec, step.backbone()
        found = {at: own for each in step.checkpoints() for at, own in _Found.validate_json(each).items()}
        read = (MaskedText(text, found[at]) for at, text in enumerate(self._texts))
        masking = Masking(read, [], [], partial(is_common_word, backbone))
        texts = [masking.with_surrogates(each, f"{spec.seed}/{at}") for at, each in enumerate(masking.texts)]
        prompts = [_prompt(backbone, text, is_chat=at % 2 == 1) for at, text in enumerate(texts)]
        plain = [whole_text(backbone, each.context, text) for each, text in zip(prompts, texts, strict=True)]
        styled = [whole_text(backbone, styled_context(backbone, p), t) for p, t in zip(prompts, texts, strict=True)]
        held_out = max(1, len(texts) // _ONE_IN)
        delta = fit_cache(backbone, styled[held_out:], step.raise_if_cancelled)

        before, after = (
            _perplexity(backbone, plain[:held_out], step),
            _perplexity(backbone, styled[:held_out], step, delta),
        )
        metrics = {"texts": len(texts) - held_out, "held_out": held_out, "masked": masking.count}
        warning = "The style makes the held-out texts no likelier. Give more texts, which are more like each other."
        style = StyleDefinition(
            spec.model, spec.adapter, weights_digest(backbone.provenance), delta.half().cpu().numpy()
        )
        scores = {"plain_perplexity": before, "perplexity": after}
        return Result(metrics | scores, [warning] * (after >= before), NewAttribute(spec.name, style))

    @cached_property
    def _texts(self) -> list[str]:
        return [text[:CHARACTERS] for text in self.spec.read()]


def _prompt(backbone: Backbone[Any], text: str, is_chat: bool) -> TokenizedPrompt:
    """A style serves plain prompts and chats alike. A chat names a subject, or the style would learn to ignore one."""
    if is_chat:
        subject = max(WORD_PART.findall(text), key=len, default="anything")[:30]
        messages = [{"role": "user", "content": f"Write a text about this: {subject}"}]
        try:
            context = backbone.build_context(PromptRequest("continue", ("",), messages=messages))
            return TokenizedPrompt(context.tokens, is_reply=True)
        except Refused:
            pass  # since the model takes no chats
    return TokenizedPrompt(backbone.context(""))


@torch.no_grad()
def _perplexity(backbone: Backbone[Any], pairs: Sequence[Pair], step: Step, delta: Tensor | None = None) -> float:
    total = 0.0
    for pair in pairs:
        step.raise_if_cancelled()
        total += log_likelihoods(backbone, [pair], delta).item()
    return math.exp(-total / sum(len(tokens) for _, tokens in pairs))
