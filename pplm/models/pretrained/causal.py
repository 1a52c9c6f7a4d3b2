"""The fast backbone: a stock causal language model on our attention and cache, which a gradient can steer."""

from contextlib import suppress
from typing import Any

import torch
from torch import Tensor

from pplm.models.cached import CHECKED_TEXT, CachedBackbone
from pplm.models.kv import attention
from pplm.models.memory import is_out_of_memory
from pplm.models.pretrained.compatibility import MISMATCHES, Unsteerable, attention_variants
from pplm.models.pretrained.files import unsupported_model
from pplm.models.pretrained.output import OutputLayer, whole_states
from pplm.models.pretrained.positions import context_length, short_length
from pplm.models.pretrained.stock import StockModel, agree
from pplm.models.requests import PromptRequest, Refused

_CHECKED_STEPS = 3
# Wide, since `attention_variants` has ruled out the subtle faults, and a false alarm costs the gradient.
_ROUNDED_ERROR = 0.15


class CausalBackbone(StockModel, CachedBackbone):
    """Raises Unsteerable for a model that needs the general backbone."""

    _is_causal = True

    @torch.no_grad()
    def __init__(self, model: Any, tokenizer: Any, name: str, revision: str | None = None) -> None:
        output = OutputLayer.of(model.eval().requires_grad_(False), tokenizer, name)
        self._take_tokenizer(model, tokenizer, output, name)
        tokens = torch.tensor([self.context(CHECKED_TEXT)], device=model.device)
        self._variants = attention_variants(model, tokens)
        super().__init__(model, output.weight, output.bias, name, revision)
        self.context_length = short_length(model.config) or context_length(model.config)
        self.is_cut_short = self.context_length < context_length(model.config)  # unlike its general backbone
        try:
            is_right = self._takes_over_unchanged(tokens[0, : self.context_length])
        except MISMATCHES as error:
            if is_out_of_memory(error):
                raise
            raise Unsteerable(is_intact=False) from error
        if not is_right:
            raise Unsteerable(is_intact=False)
        self._is_checked = True

    def _takes_over_unchanged(self, tokens: Tensor) -> bool:
        """Swap our layers in, and say whether the model's logits are still its own."""
        self._model.set_attn_implementation("eager")  # the only one that every variant of attention has
        expected = whole_states(self._model, tokens[None])[0, -_CHECKED_STEPS:]
        for module, variant in self._variants.items():
            vars(module)["pplm_variant"] = variant
        self._take_over()
        cache, _ = self.start([tokens[: 1 - _CHECKED_STEPS].tolist()], _CHECKED_STEPS)
        states = torch.cat([self.step(cache, token) for token in tokens[-_CHECKED_STEPS:, None]])
        return agree(self.logits(states), self.logits(expected), self.provenance.dtype, _ROUNDED_ERROR)

    def _opening_tokens(self) -> list[int]:
        tokens = [self._start_id]
        with suppress(Refused):
            tokens += self.build_context(PromptRequest("", (), messages=[{"role": "user", "content": "a"}])).tokens[:1]
        return list(dict.fromkeys(tokens))

    def logits(self, hidden: Tensor) -> Tensor:
        return self._output.finished(super().logits(hidden))

    def _network(
        self, embeddings: Tensor, positions: Tensor, attend: attention.Pass, conditioning: Tensor | None
    ) -> Tensor:
        output = self._model.base_model(
            inputs_embeds=embeddings, position_ids=positions, use_cache=False, pplm_pass=attend
        )
        hidden: Tensor = output.last_hidden_state
        return hidden


def refuse_as_decoder(model: Any, tokenizer: Any, name: str) -> None:
    """Refuse a model as a trained generator's decoder, unless its attention and its logits are the plain kind."""
    unsupported = unsupported_model(name, f"is a {type(model).__name__}, which cannot be a generator's decoder")
    try:
        backbone = CausalBackbone(model, tokenizer, name)
    except Unsteerable as error:
        raise unsupported from error
    is_varied = any(each.softcap or each.sinks is not None for each in backbone._variants.values())
    if is_varied or backbone._output.cap or backbone._output.scale != 1 or model.config.sub_configs:
        raise unsupported
