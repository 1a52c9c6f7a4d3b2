"""A cue: a few keywords that the model reads before a text, in a context of its own, so that it expects them."""

from collections.abc import Hashable, Sequence

from torch import Tensor

from pplm.spec.attributes.described import with_note
from pplm.steering.adaptive import config
from pplm.steering.adaptive.bag_guides import some_words
from pplm.steering.base import Group
from pplm.steering.guidance import SecondContext
from pplm.steering.subset import Subset


class Cue:
    """Each sequence's second context. Only the `members`, which have keywords, hold one."""

    def __init__(self, group: Group, keywords: Sequence[Sequence[str]]) -> None:
        backbone, contexts = group.backbone, {}
        for row, (text, own) in enumerate(zip(group.sequences, keywords, strict=True)):
            if own:
                words = ", ".join(some_words(own, text.stream, config.CUE_WORDS, config.CUE_CHARACTERS))
                context = with_note(backbone, text, config.CUE_BEFORE.format(words), config.CUE_AFTER.format(words))
                contexts[row] = context[text.decoding.max_new_tokens - backbone.context_length :]
        self.members = Subset(list(contexts), len(keywords), backbone.device)
        if self.members:
            self._context = SecondContext(group, list(contexts.values()))

    def keep(self, rows: Sequence[int]) -> None:
        if own := self.members.follow(rows):
            self._context.keep(own)

    def prepare(self, steps: list[int]) -> Hashable:
        own = [steps[row] for row in self.members.places]
        return (len(own), self._context.prepare(own)) if own else None

    def feed(self, tokens: Tensor) -> None:
        if self.members:
            self._context.feed(self.members.of(tokens))

    def add_to(self, logits: Tensor, log_q: Tensor, weight: Tensor) -> None:
        """Move each row's logits by its weight, from the plain distribution toward the one after the keywords."""
        if self.members:
            # Tokens that the model can never write have no probability in either context.
            change = (self._context.log_probs() - self.members.of(log_q)).nan_to_num_(0, 0, 0)
            logits.index_add_(0, self.members.index, change * self.members.of(weight)[:, None])
