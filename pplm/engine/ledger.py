"""What a batch notes at each token, and the scored texts that come of it. Scoring takes no pass of its own."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from pplm.attributes.bag import Bag
from pplm.attributes.head import Head
from pplm.backbones.base import Backbone
from pplm.engine.completion import Completion
from pplm.engine.rows import Row, Text, column
from pplm.engine.scoring import score
from pplm.errors import PplmError


def overflowed() -> PplmError:
    return PplmError("The model's numbers overflowed. Lower stepsize or gamma, or set PPLM_DTYPE=float32.", "diverged")


class Ledger:
    """Holds every row of the batch by its number, also after the row has left."""

    def __init__(self, backbone: Backbone[Any], batch: Sequence[Row], scored: Mapping[str, Bag | Head]) -> None:
        self.steps = max(row.decoding.max_new_tokens for row in batch)
        self.completions = [Completion(backbone, row) for row in batch]
        self._scored = scored
        self._log_probs = torch.zeros(len(batch), self.steps, device=backbone.device)
        self._stepped = torch.zeros_like(self._log_probs, dtype=torch.bool)
        self.has_heads = any(isinstance(model, Head) for model in scored.values())
        # Entry i is the mean hidden state after i new tokens. A stop string can take tokens back, so all are kept.
        self._pooled = self._log_probs.new_zeros(len(batch), self.steps + 1, backbone.hidden_size * self.has_heads)

    def note_draw(self, numbers: Tensor, step: Tensor, log_probs: Tensor, stepped: Tensor) -> None:
        self._log_probs[numbers, step] = log_probs
        self._stepped[numbers, step] = stepped

    def note_pooled(self, numbers: Tensor, step: Tensor, pooled: Tensor) -> None:
        self._pooled[numbers, step] = pooled

    def add_tokens(self, numbers: Sequence[int], tokens: Sequence[int]) -> list[bool]:
        """Whether each of these rows goes on."""
        completions = [self.completions[number] for number in numbers]
        for completion, token in zip(completions, tokens, strict=True):
            if not completion.finish_reason:
                completion.add(token)
        return [not completion.finish_reason for completion in completions]

    def texts(self) -> list[Text]:
        counts = [len(completion.tokens) for completion in self.completions]
        kept = column(counts, self._log_probs.device)
        steps = torch.arange(self.steps, device=kept.device)
        if (self._log_probs.isnan() & (steps <= kept[:, None])).any():
            raise overflowed()
        scores = score(
            [completion.text for completion in self.completions],
            [log_probs[:count] for log_probs, count in zip(self._log_probs.tolist(), counts, strict=True)],
            self._pooled[torch.arange(len(counts), device=kept.device), kept],
            self._scored,
        )
        stepped = (self._stepped & (steps < kept[:, None])).sum(1).tolist()
        return [
            Text(completion.text, completion.tokens, completion.finish_reason or "length", scored, count)
            for completion, scored, count in zip(self.completions, scores, stepped, strict=True)
        ]
