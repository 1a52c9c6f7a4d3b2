"""A cue: a few keywords that the model reads before a text, in a context of its own, so that it expects them."""

from collections.abc import Sequence
from hashlib import sha256

from torch import Tensor

from pplm.steering.base import Group
from pplm.steering.guidance import SecondContext

BEFORE_TEXT = "Keywords: {}\n\n"
AFTER_REQUEST = "\n\nWork one of these into your reply: {}."
MOST_WORDS = 12  # The more that there are to choose from, the sooner one fits.
MOST_CHARACTERS = 200


class Cue(SecondContext):
    def __init__(self, group: Group, keywords: Sequence[Sequence[str]]) -> None:
        """keywords: each sequence's, if it has any."""
        backbone, contexts = group.backbone, {}
        for row, (text, own) in enumerate(zip(group.sequences, keywords, strict=True)):
            if own:
                words = _some_words(own, text.stream)
                context = text.with_note(backbone, BEFORE_TEXT.format(words), AFTER_REQUEST.format(words))
                contexts[row] = context[text.decoding.reserved_tokens - backbone.context_length :]
        super().__init__(group, [contexts.get(row) for row in range(len(keywords))])

    def add_to(self, logits: Tensor, log_q: Tensor, weight: Tensor) -> None:
        """Move each row's logits by its weight, from the plain distribution toward the one after the keywords."""
        if self.members:
            # Tokens that the model can never write have no probability in either context.
            change = (self.log_probs() - self.members.of(log_q)).nan_to_num_(0, 0, 0)
            logits.index_add_(0, self.members.index, change * self.members.of(weight)[:, None])


def _some_words(words: Sequence[str], stream: str) -> str:
    """A few of the words. Each sequence reads others."""
    chosen = sorted(words, key=lambda word: sha256(f"{stream}/{word}".encode()).digest())[:MOST_WORDS]
    while sum(map(len, chosen)) > MOST_CHARACTERS:
        chosen.pop()
    return ", ".join(chosen)
