"""Finds out whether our attention and cache can stand in for a model's own, by watching it make one pass.

It asks what each layer hands to attention and keeps in its cache. Comparing numbers could not tell: a sliding window
shows in no short text, and 16-bit rounding hides a soft cap.
"""

from typing import Any

import torch
from torch import Tensor, nn
from transformers import AttentionInterface, AttentionMaskInterface, DynamicCache
from transformers.cache_utils import DynamicLayer, DynamicSlidingWindowLayer

from pplm.models.kv.variants import Variant
from pplm.models.pretrained.output import hidden_states

_IMPLEMENTATION = "pplm_compatibility"
_UNDERSTOOD = {"scaling", "dropout", "softcap", "s_aux", "sliding_window", "is_causal", "use_cache", "position_ids"}
_UNDERSTOOD |= {"cache_position", "return_dict", "output_attentions", "output_hidden_states", "output_router_logits"}
_FAR = 2**20  # a position past any window
# What a model's own code raises when it is run in a way that it was not written for.
MISMATCHES = (AssertionError, AttributeError, LookupError, RuntimeError, TypeError, ValueError)


class Unsteerable(Exception):
    """Our cache cannot stand in for this model's."""

    def __init__(self, is_intact: bool = True) -> None:
        self.is_intact = is_intact  # whether the model still runs as it came


@torch.no_grad()
def attention_variants(model: Any, tokens: Tensor) -> dict[nn.Module, Variant]:
    """Each attention module's variant. Raises Unsteerable, and leaves the model as it was. tokens: [1, tokens]."""
    # Embeddings of each layer's own, as in Gemma 3n, need the token itself, and our passes hand over its embedding.
    needs_tokens = getattr(model.config.get_text_config(), "hidden_size_per_layer_input", 0)
    if needs_tokens or not model._can_set_attn_implementation():
        raise Unsteerable
    own, calls = model.config._attn_implementation, list[tuple[nn.Module, Variant]]()
    try:
        model.set_attn_implementation(_IMPLEMENTATION)
        with hidden_states(model):
            output = model(input_ids=tokens, attention_mask=torch.ones_like(tokens), use_cache=True, pplm_calls=calls)
    except MISMATCHES as error:
        raise Unsteerable from error
    finally:
        model.set_attn_implementation(own)
    layers = next((each.layers for each in output.values() if isinstance(each, DynamicCache)), [])
    is_plain = all(type(layer) in (DynamicLayer, DynamicSlidingWindowLayer) for layer in layers)
    if not (is_plain and 0 < len(layers) <= len(calls) == len(dict(calls))):
        raise Unsteerable
    return dict(calls)


def _mask(mask_function: Any, local_size: int | None = None, device: Any = "cpu", **_: Any) -> Tensor:
    """A stand-in that says what window a mask has, if it is causal and nothing more. A changed copy says nothing."""
    window = local_size or _FAR
    queries = torch.tensor([0, 1, 5, window - 1, window, window + 1, 2 * window], device=device)[:, None]
    distances = queries.new_tensor([-1, 0, 1, 2, window - 1, window]).minimum(queries)
    first = queries.new_zeros(())
    seen = mask_function(first, first, queries, queries - distances)
    mask = torch.zeros(1, 1, 1, 1, device=device)
    if (seen == ((distances >= 0) & (distances < (local_size or 2 * _FAR)))).all():
        vars(mask)["window"] = local_size
    return mask


def _attention(
    module: nn.Module, query: Tensor, key: Tensor, value: Tensor, attention_mask: Tensor, **options: Any
) -> tuple[Tensor, None]:
    calls = options.pop("pplm_calls")
    if unknown := {name for name, option in options.items() if option is not None} - _UNDERSTOOD:
        raise ValueError(unknown)
    sinks = None if options.get("s_aux") is None else options["s_aux"].detach().float()
    calls.append((module, Variant(vars(attention_mask)["window"], options.get("softcap"), sinks)))
    return value.repeat_interleave(query.shape[1] // value.shape[1], 1).transpose(1, 2).contiguous(), None


AttentionInterface.register(_IMPLEMENTATION, _attention)
AttentionMaskInterface.register(_IMPLEMENTATION, _mask)
