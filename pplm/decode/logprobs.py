"""The log-probabilities of a finished text's tokens under the unsteered model, and of the likeliest others.

They take a pass of their own, so that a token step costs no more for the jobs that do not ask for them.
"""

from collections import abc
from functools import partial
from typing import Any

import torch

from pplm.models.base import Backbone
from pplm.spec.sample import Logprob, TokenLogprob
from pplm.steering.sequence import Sequence

_PLACES_AT_ONCE = 128
_LOWEST = -9999.0  # since JSON has no infinity
_BROKEN_CHARACTER = "\ufffd"


@torch.no_grad()
def token_logprobs(
    backbone: Backbone[Any], sequence: Sequence, tokens: list[int], alternatives: int | None
) -> list[TokenLogprob] | None:
    """alternatives: how many of the likeliest tokens to give at each place. None asks for nothing at all."""
    if alternatives is None:
        return None
    if not tokens:
        return []
    context, whole = sequence.context, [*sequence.context, *tokens]
    hidden = backbone.read([whole[:-1]])[0, len(context) - 1 :]  # [tokens, hidden]
    own: list[float] = []
    top: list[list[tuple[int, float]]] = []
    drawn = torch.tensor(tokens, device=hidden.device)
    for states, chosen in zip(hidden.split(_PLACES_AT_ONCE), drawn.split(_PLACES_AT_ONCE), strict=True):
        log_probs = backbone.logits(states).log_softmax(-1).clamp(min=_LOWEST)
        own += log_probs.gather(1, chosen[:, None])[:, 0].tolist()
        values, likeliest = log_probs.topk(min(alternatives, backbone.vocabulary_size))
        top += [list(zip(*row, strict=True)) for row in zip(likeliest.tolist(), values.tolist(), strict=True)]

    # A token is spelled after the last one that holds only whole characters, since spacing depends on what came before.
    found, start = [], next((at for at in reversed(range(len(context))) if _is_whole(backbone, whole[at])), 0)
    for at, log_prob, others in zip(range(len(context), len(whole)), own, top, strict=True):
        # A healed prompt has given its last space to the first token, and `render` leaves that out.
        spell = (at == len(context) and sequence.render) or partial(_added, backbone, whole[start:at])
        text = spell([whole[at]]).rstrip(_BROKEN_CHARACTER)
        spelled = [
            Logprob(token=text if token == whole[at] else spell([token]), logprob=value) for token, value in others
        ]
        found.append(TokenLogprob(token=text, logprob=log_prob, top=spelled))
        if _is_whole(backbone, whole[at]):
            start = at
    return found


def _is_whole(backbone: Backbone[Any], token: int) -> bool:
    return _BROKEN_CHARACTER not in backbone.decode([token])


def _added(backbone: Backbone[Any], before: list[int], tokens: abc.Sequence[int]) -> str:
    """The text that tokens add. A character of several tokens is added by its last."""
    return backbone.decode([*before, *tokens])[len(backbone.decode(before).rstrip(_BROKEN_CHARACTER)) :]
