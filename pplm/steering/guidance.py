"""The same new tokens read after another context, which is what classifier-free guidance contrasts a text with."""

from collections.abc import Sequence

import torch
from torch import Tensor

from pplm.steering.base import Group
from pplm.steering.subset import Subset


class SecondContext:
    """A cache of their own for some sequences of a group. Contexts share their common beginnings, as in any prefill."""

    def __init__(self, group: Group, contexts: Sequence[Sequence[int] | None], deltas: Sequence[Tensor] = ()) -> None:
        """contexts: each sequence's. Those that have one are the `members`. deltas: each one's fitted ΔH, if any."""
        self._backbone = group.backbone
        self.members = Subset([row for row, own in enumerate(contexts) if own], len(contexts), group.backbone.device)
        if given := [own for own in contexts if own]:
            self._cache, _ = group.backbone.start(given, group.new_tokens)
            self._cache.most_rows = group.cache.most_rows
            if deltas:
                self._cache = self._cache.perturbed(torch.stack([deltas[row] for row in self.members.places]))
            self._cache.expect(1)
            last = group.rows.new_tensor([context[-1] for context in given])
            self._hidden = group.backbone.step(self._cache, last).clone()  # [members, hidden], of the latest token

    def keep(self, rows: Sequence[int]) -> None:
        """Hold only these rows of the group."""
        if own := self.members.follow(rows):
            self._cache.keep(own)
            self._hidden = self._hidden[own]

    def prepare(self, steps: list[int]) -> None:
        """Ready the cache for the next step. The processor's `prepare` calls it."""
        if self.members:
            self._cache.expect(max(steps[row] for row in self.members.places) + 2)

    def feed(self, tokens: Tensor) -> None:
        """Read each sequence's new token. The processor's `observe` calls it."""
        if self.members:
            self._hidden.copy_(self._backbone.step(self._cache, self.members.of(tokens)))

    def log_probs(self) -> Tensor:
        """The next token's log-probabilities. [members, vocabulary]."""
        return self._backbone.logits(self._hidden).log_softmax(-1)
