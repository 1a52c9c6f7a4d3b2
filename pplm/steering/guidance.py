"""The same new tokens read after another context, which is what classifier-free guidance contrasts a text with."""

from collections.abc import Sequence

from torch import Tensor

from pplm.steering.base import Group
from pplm.steering.state import PerSequence


class SecondContext(PerSequence):
    """A cache of its own for each sequence of a group. Contexts share their common beginnings, as in any prefill."""

    per_sequence = ("hidden", "_cache")

    def __init__(self, group: Group, contexts: Sequence[Sequence[int]]) -> None:
        self._backbone, self._policy = group.backbone, group.policy
        self._cache, _ = group.backbone.start(contexts, group.new_tokens)
        self._cache.expect(1)
        last = group.rows.new_tensor([context[-1] for context in contexts])
        self.hidden = group.backbone.step(self._cache, last).clone()  # [rows, hidden], of the latest token

    def prepare(self, steps: list[int]) -> int:
        """Ready the cache for the next step. The processor's `prepare` must return the result among its shapes."""
        self._cache.expect(1 + self._policy.slots(max(steps) + 1))
        return int(self._cache.width)

    def feed(self, tokens: Tensor) -> None:
        """Read each sequence's new token. The processor's `observe` calls it."""
        self.hidden.copy_(self._backbone.step(self._cache, tokens))

    def log_probs(self) -> Tensor:
        """The next token's log-probabilities. [rows, vocabulary]."""
        return self._backbone.logits(self.hidden).log_softmax(-1)
