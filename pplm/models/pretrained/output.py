"""A stock model's last step: from the hidden state that enters its output layer to logits."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor, nn

from pplm.models.pretrained.files import unsupported_model

# What the output layer is made to return. The first shows a scale, the second a cap, and the rest check both.
_TRIALS = (2.0**-12, 2.0**24, -3.0, 1.0, 17.0, -60.0)


@dataclass(frozen=True, eq=False)
class OutputLayer:
    """logits = cap · tanh(scale · (hidden · weightᵀ + bias) / cap), for the tokens that the tokenizer has."""

    weight: Tensor
    bias: Tensor | None
    scale: float
    cap: float | None

    @classmethod
    @torch.no_grad()
    def of(cls, model: Any, tokenizer: Any, name: str) -> Self:
        """Families name their scale and cap differently, so both are read from what the model makes of known values."""
        layer = model.get_output_embeddings()
        if not isinstance(layer, nn.Linear):
            raise unsupported_model(name, f"is a {type(model).__name__}, which has no single output layer")
        given = torch.tensor(_TRIALS, device=model.device).repeat(layer.out_features)[: layer.out_features]
        with replaced(layer, lambda hidden: given.expand(*hidden.shape[:-1], -1).clone()):
            logits = whole_pass(model, torch.ones(1, 2, dtype=torch.long, device=model.device)).logits[0, -1].float()
        size = min(len(logits), max(tokenizer.get_vocab().values()) + 1)
        scale, largest = float(logits[0]) / _TRIALS[0], float(logits[1])
        cap = largest if largest < scale * _TRIALS[1] / 2 else None
        found = cls(layer.weight[:size], None if layer.bias is None else layer.bias[:size], scale, cap)
        if not torch.allclose(found.finished(given[:size]), logits[:size], rtol=1e-4):
            raise unsupported_model(name, f"is a {type(model).__name__}, whose logits pplm cannot reproduce")
        return found

    def finished(self, products: Tensor) -> Tensor:
        if self.cap:
            return (products * (self.scale / self.cap)).tanh() * self.cap
        return products if self.scale == 1 else products * self.scale

    def vectors(self, tokens: Tensor) -> Tensor:
        vectors = nn.functional.embedding(tokens, self.weight).float()
        return vectors if self.scale == 1 else vectors * self.scale


@contextmanager
def replaced(layer: nn.Module, forward: Callable[[Tensor], Tensor]) -> Iterator[None]:
    layer.forward = forward
    try:
        yield
    finally:
        del layer.forward


@contextmanager
def hidden_states(model: Any) -> Iterator[list[Tensor]]:
    """Collects what enters the model's output layer, in float32, and spares that layer's product."""
    entered: list[Tensor] = []

    def note(hidden: Tensor) -> Tensor:
        entered.append(hidden.float())
        return hidden[..., :1].clone()

    with replaced(model.get_output_embeddings(), note):
        yield entered


def whole_pass(model: Any, tokens: Tensor) -> Any:
    """The model's own output for texts of one length, with no cache."""
    return model(input_ids=tokens, attention_mask=torch.ones_like(tokens), use_cache=False)


def whole_states(model: Any, tokens: Tensor) -> Tensor:
    """The hidden states of `whole_pass`. [rows, tokens, hidden]."""
    with hidden_states(model) as entered:
        whole_pass(model, tokens)
    return entered[-1]
