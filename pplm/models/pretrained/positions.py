"""How many tokens a model can hold."""

from inspect import signature
from typing import Any

from torch import nn

_LENGTH_FIELDS = ("max_position_embeddings", "max_seq_len", "max_target_positions")
_UNSTATED_LENGTH = 8192  # for models such as Mamba and Bloom, which number no positions


def context_length(config: Any) -> int:
    lengths = (getattr(config.get_text_config(), field, None) for field in _LENGTH_FIELDS)
    return int(next((length for length in lengths if length and length > 0), _UNSTATED_LENGTH))


def short_length(config: Any) -> int | None:
    """With LongRoPE, the length past which all of a text's positions are encoded anew, so that no cache holds."""
    rope = getattr(config.get_text_config(), "rope_parameters", None) or {}
    kinds = [each for each in (rope, *rope.values()) if isinstance(each, dict)]
    lengths = (each["original_max_position_embeddings"] for each in kinds if each.get("rope_type") == "longrope")
    return min(lengths, default=None)


def plain_length(config: Any) -> int:
    """The length within which attention is plain causal attention, as a trained generator needs."""
    return int(min(filter(None, (context_length(config), short_length(config), getattr(config, "sliding_window", 0)))))


def padded_length(model: Any) -> int:
    """The length within which a row's padding cannot change its positions."""
    text, tokens = model.config.get_text_config(), model.get_input_embeddings()
    has_table = any(isinstance(each, nn.Embedding) and each is not tokens for each in model.modules())
    if has_table and "position_ids" not in signature(model.forward).parameters:
        return 0
    # Llama 4 scales attention by a token's slot.
    by_slot = text.floor_scale - 1 if getattr(text, "attn_temperature_tuning", False) else None
    return int(min(filter(None, (by_slot, short_length(text), context_length(text)))))
