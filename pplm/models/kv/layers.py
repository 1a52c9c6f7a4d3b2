"""Runs a stock model's layers for a pass: compiled, or from the middle one on."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, partial
from typing import Any

from torch import Tensor, nn

from pplm.models.kv.attention import Pass
from pplm.models.operators import compiled, many_compilations

_is_compiled = ContextVar("is_compiled", default=False)
_compiled = cache(compiled)


def wrap_layers(model: nn.Module, layers: int) -> None:
    """After this, a pass notes its `mid_hidden`, or, if it has one, skips the layers below."""
    stacks = (each for each in model.modules() if isinstance(each, nn.ModuleList) and len(each) == layers)
    for at, layer in enumerate(next(stacks, ())):
        layer.forward = partial(_run, layer, at - layers // 2)


@contextmanager
def compiled_layers() -> Iterator[None]:
    """Within it, all of a layer but its attention is compiled, once for all layers of a shape."""
    token = _is_compiled.set(True)
    try:
        with many_compilations():
            yield
    finally:
        _is_compiled.reset(token)


def _run(
    layer: nn.Module, past_middle: int, hidden_states: Tensor, *arguments: Any, pplm_pass: Pass, **keywords: Any
) -> Any:
    if past_middle < 0 and pplm_pass.resumes:
        return hidden_states
    if past_middle == 0:
        hidden_states = pplm_pass.mid_hidden if pplm_pass.resumes else hidden_states
        pplm_pass.mid_hidden = hidden_states.detach()
    forward = _compiled(type(layer).forward) if _is_compiled.get() else type(layer).forward
    return forward(layer, hidden_states, *arguments, pplm_pass=pplm_pass, **keywords)
