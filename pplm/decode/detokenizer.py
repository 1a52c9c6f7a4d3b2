"""From a sequence's new tokens to its text, and the decision that it has ended."""

from typing import Any
from weakref import WeakKeyDictionary

from pplm.models.base import Backbone
from pplm.spec.sample import FinishReason
from pplm.steering.sequence import Sequence

_BROKEN_CHARACTER = "\ufffd"
_characters: WeakKeyDictionary[Backbone[Any], dict[int, frozenset[str]]] = WeakKeyDictionary()  # of each token met


class Detokenizer:
    """Takes a sequence's tokens one by one. `text` and `tokens` are final once `finish_reason` is set."""

    def __init__(self, backbone: Backbone[Any], sequence: Sequence) -> None:
        self._backbone = backbone
        self._context = list(sequence.context)
        self._settings = sequence.decoding
        self._render, self._fills_gaps = sequence.render, sequence.fills_gaps
        self._prompt_length = 0 if sequence.render else len(backbone.decode(self._context))
        self._characters = _characters.setdefault(backbone, {})
        # Only a token with one of these can complete a stop string. A `render` may spell tokens in a way of its own.
        ends = {stop[-1] for stop in self._settings.stop}
        self._stop_ends = ends | {_BROKEN_CHARACTER}
        self._may_skip = sequence.render in (None, backbone.decode) and _BROKEN_CHARACTER not in ends
        self._protected = 0  # characters made within `min_new_tokens`, in which no stop string starts
        self.tokens: list[int] = []
        self.text = ""
        self.finish_reason: FinishReason | None = None

    def add(self, token: int) -> None:
        settings = self._settings
        if settings.stop_at_eos and token in self._backbone.eos_ids:
            self.text, self.finish_reason = self._decode(len(self.tokens)), "eos"
            return
        self.tokens.append(token)
        if settings.stop and len(self.tokens) >= settings.min_new_tokens and self._may_stop(token):
            self._look_for_stop()
        if not self.finish_reason and len(self.tokens) == settings.max_new_tokens:
            self.text, self.finish_reason = self._decode(len(self.tokens)), "eos" if self._fills_gaps else "length"

    def cut_short(self) -> None:
        self.text, self.finish_reason = self._decode(len(self.tokens)), "length"

    def text_so_far(self) -> str:
        """As much of the text as is sure to stay. An ending that could grow into a stop string is held back."""
        if self.finish_reason:
            return self.text
        text, stops = self._decode(len(self.tokens)), self._settings.stop
        begun = (size for stop in stops for size in range(1, len(stop)) if text.endswith(stop[:size]))
        return text[: len(text) - max(begun, default=0)]

    def _may_stop(self, token: int) -> bool:
        """Whether the text is worth decoding, which takes far longer than the rest of a token's work on the host."""
        if (characters := self._characters.get(token)) is None:
            # Twice, for the space that a tokenizer may put between tokens.
            characters = self._characters[token] = frozenset(self._backbone.decode([token, token]) or _BROKEN_CHARACTER)
        is_first = len(self.tokens) == self._settings.min_new_tokens
        return is_first or not (self._may_skip and self._stop_ends.isdisjoint(characters))

    def _look_for_stop(self) -> None:
        text = self._decode(len(self.tokens))
        if len(self.tokens) == self._settings.min_new_tokens:
            self._protected = len(text)
        starts = [start for stop in self._settings.stop if (start := text.find(stop, self._protected)) >= 0]
        if starts:
            self.text, self.finish_reason = text[: min(starts)], "stop"
            while self.tokens and self._decode(len(self.tokens) - 1).startswith(self.text):
                self.tokens.pop()

    def _decode(self, count: int) -> str:
        """The text of the first new tokens.

        It is decoded whole and after the prompt, since characters span tokens and spacing depends on what came before.
        A last character whose bytes have not all been drawn is left out.
        """
        new = self.tokens[:count]
        whole = self._render(new) if self._render else self._backbone.decode(self._context + new)
        return whole[self._prompt_length :].rstrip(_BROKEN_CHARACTER)
