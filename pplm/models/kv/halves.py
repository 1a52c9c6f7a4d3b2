"""Lets a pass through a stock model start at its middle layer."""

from collections.abc import Callable
from functools import partial
from typing import Any

from torch import Tensor, nn

from pplm.models.kv.attention import Pass


def split_layers(model: nn.Module, layers: int) -> None:
    """Wrap the layers so that a pass notes its `mid_hidden`, or, if it has one, skips the layers below."""
    stacks = (each for each in model.modules() if isinstance(each, nn.ModuleList) and len(each) == layers)
    for at, block in enumerate(next(stacks, ())):
        if at <= layers // 2:
            block.forward = partial(_middle if at == layers // 2 else _lower, block.forward)


def _lower(
    forward: Callable[..., Any], hidden_states: Tensor, *arguments: Any, pplm_pass: Pass, **keywords: Any
) -> Any:
    return hidden_states if pplm_pass.resumes else forward(hidden_states, *arguments, pplm_pass=pplm_pass, **keywords)


def _middle(
    forward: Callable[..., Any], hidden_states: Tensor, *arguments: Any, pplm_pass: Pass, **keywords: Any
) -> Any:
    if pplm_pass.resumes:
        hidden_states = pplm_pass.mid_hidden
    pplm_pass.mid_hidden = hidden_states.detach()
    return forward(hidden_states, *arguments, pplm_pass=pplm_pass, **keywords)
