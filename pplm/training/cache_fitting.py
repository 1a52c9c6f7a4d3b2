"""Fitting a perturbation of the key/value cache to some texts, while the model stays frozen.

It is PPLM's step, ΔH ← ΔH + α ∇ log p (the paper's equation 3), in which p is the likelihood of the texts and not of
an attribute. So it is taken once, ahead of time, and not again for each token. The literature calls that prefix tuning.
"""

from bisect import bisect
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor

from pplm.models.base import Backbone

SLOTS = 16  # the first of each context, whose keys and values are perturbed in every layer
TEXT_TOKENS = 256  # that are read of a text
USUAL_TEXTS = 192
_CHARACTERS_A_TEXT, _MOST_CHARACTERS = 200, 1_000  # so that long texts take no longer than short ones
_STEPS, _MOST_PASSES = 24, 3  # More passes over few texts would learn them by heart.
_TEXTS_A_STEP, _TOKENS_A_STEP = 8, 512
_RATE, _LAST_RATE, _BETAS = 0.03, 0.1, (0.6, 0.95)  # in standard deviations of a layer's cache; as a share of that

Pair = tuple[Sequence[int], Sequence[int]]  # a context, and the tokens that follow it


def texts_to_fit(texts: Sequence[str], usual: int = USUAL_TEXTS) -> int:
    """How many of the first texts to fit to: `usual`, or fewer if they are long."""
    sizes = accumulate(max(_CHARACTERS_A_TEXT, min(len(text), _MOST_CHARACTERS)) for text in texts)
    return bisect(list(sizes), usual * _CHARACTERS_A_TEXT)


def whole_text(backbone: Backbone[Any], context: Sequence[int], text: str) -> Pair:
    """With the token that ends it, unless it has to be cut."""
    room = min(TEXT_TOKENS, backbone.context_length - len(context))
    return context, [*backbone.encode([text])[0], backbone.eos_ids[0]][:room]


@torch.enable_grad()
def fit_cache(backbone: Backbone[Any], pairs: Sequence[Pair], raise_if_cancelled: Callable[[], None]) -> Tensor:
    """The ΔH under which the texts are likeliest. [slots, features].

    pairs: in the order to learn them in. Their contexts must share their first slots.
    """
    with torch.no_grad():
        spread = backbone.start([pairs[0][0]], 0)[0].spread()
    delta = spread.new_zeros(min(SLOTS, len(pairs[0][0]) - 1), len(spread), requires_grad=True)
    batches = list(_batches(pairs))
    batches *= max(1, min(_MOST_PASSES, _STEPS // len(batches)))
    optimizer = torch.optim.Adam([delta], _RATE, _BETAS)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, _LAST_RATE, len(batches) - 1)
    for batch in batches:
        raise_if_cancelled()
        loss = -log_likelihoods(backbone, batch, delta * spread).sum() / sum(len(tokens) for _, tokens in batch)
        (delta.grad,) = torch.autograd.grad(loss, delta)
        optimizer.step()
        schedule.step()
    fitted: Tensor = delta.detach() * spread
    return fitted


def log_likelihoods(backbone: Backbone[Any], pairs: Sequence[Pair], delta: Tensor | None = None) -> Tensor:
    """Each text's log-probability after its context, differentiable in `delta`. Any token that ends it is as good."""
    with torch.no_grad():
        cache, _ = backbone.start([context for context, _ in pairs], 0)
    rows = torch.arange(len(pairs), device=backbone.device)
    cache = cache.select(rows) if delta is None else cache.perturbed(delta[None])
    hidden = backbone.read_after(cache, [[context[-1], *tokens[:-1]] for context, tokens in pairs])
    logits, ends = backbone.logits(hidden), torch.tensor(backbone.eos_ids, device=backbone.device)
    targets = ends.new_tensor([token for _, tokens in pairs for token in tokens])
    own = logits[:, ends].logsumexp(1).where(torch.isin(targets, ends), logits.gather(1, targets[:, None])[:, 0])
    return torch.stack([each.sum() for each in (own - logits.logsumexp(1)).split([len(each) for _, each in pairs])])


def _batches(pairs: Sequence[Pair]) -> Iterator[list[Pair]]:
    size, batch = max(1, min(_TEXTS_A_STEP, len(pairs) * _MOST_PASSES // _STEPS)), list[Pair]()
    for pair in pairs:
        if len(batch) == size or sum(len(tokens) for _, tokens in (*batch, pair)) > _TOKENS_A_STEP:
            yield batch
            batch = []
        batch.append(pair)
    yield batch
