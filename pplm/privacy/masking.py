"""A user's texts as a model may read them, and what a new text may not repeat of them."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from pplm.models.base import Backbone
from pplm.privacy import recognizer
from pplm.privacy.details import Detail, by_pattern, merged, redacted
from pplm.privacy.leaks import KnownDetails, KnownRuns
from pplm.privacy.scripts import by_script
from pplm.privacy.surrogates import Surrogates
from pplm.text.frequency import rank
from pplm.text.language import ENGLISH

CHARACTERS = 3200  # that are read of a text
_COMMON_WORDS = 20_000


class MaskedText(NamedTuple):
    original: str
    details: Sequence[Detail]


def find_details(texts: Sequence[str], mask: bool, raise_if_cancelled: Callable[[], None]) -> list[list[Detail]]:
    if not (mask and texts):
        return [[] for _ in texts]
    found = zip(texts, recognizer.recognize(texts, raise_if_cancelled), strict=True)
    return [merged(text, [*own, *by_pattern(text), *by_script(text)]) for text, own in found]


def is_common_word(backbone: Backbone[Any], word: str, language: str = ENGLISH) -> bool:
    """Whether it is too common to give anyone away. A large vocabulary has a token for rare names too."""
    return rank(word, language) < _COMMON_WORDS and len(backbone.encode([f" {word}"])[0]) == 1


class Masking:
    def __init__(
        self,
        read: Iterable[MaskedText],
        private: Sequence[str],
        public: Sequence[str],
        is_common: Callable[[str], bool],
    ) -> None:
        """read: the texts that a model will read. private: those that `leak` guards.

        public: words that are no secret. is_common: whether a word is too common to give anyone away.
        """
        read = list(read)
        spans = [*read, *((text, by_pattern(text)) for text in private)]
        details = ((text[start:end], kind) for text, own in spans for start, end, kind in own)
        around = "\n".join(redacted(*each) for each in read)
        self._details = KnownDetails(details, around, "\n".join(public), lambda word: is_common(word.lower()))
        self._runs = KnownRuns(private, public) if private else None
        self._surrogates = Surrogates(self._details.are_in)
        # A detail that was recognized in one text is masked in all.
        self.texts = [MaskedText(text, merged(text, [*own, *self._details.find(text)])) for text, own in read]
        self.count = sum(len(each.details) for each in self.texts)

    def with_surrogates(self, text: MaskedText, stream: str) -> str:
        """Each stream has other surrogates, or a model would learn to repeat one made-up name."""
        return self._surrogates.masked(*text, f"{stream}/{redacted(*text)}")

    def without_details(self, text: str) -> str:
        """Another of the private texts, without the details that are known."""
        return redacted(text, merged(text, self._details.find(text)))

    def leak(self, text: str, shown: Iterable[str] = ()) -> str | None:
        """The reason to drop a text that gives away something of the user's. shown: masked texts that it follows."""
        if self._details.are_in(text):
            return "personal_detail"
        return "copied_words" if self._runs and self._runs.are_in(text, shown) else None
