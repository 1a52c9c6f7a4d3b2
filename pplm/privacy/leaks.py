"""Whether a new text repeats a detail of the user's texts, or a run of words that only one of them has."""

import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache

import numpy as np
import regex

from pplm.privacy.details import DIGITS, TITLES, Detail, Kind
from pplm.text.words import UNSPACED, WORD_PART, folded

RUN_WORDS = 7
_SHARED_DIGITS, _LEAST_DIGITS = 7, 4
_IS_UNSPACED = regex.compile(f"[{UNSPACED}]")
_SENTENCE_START = regex.compile(r"(?r)(?:^|[.!?])\W*")
_IN_A_USER_NAME = regex.compile(r"(?<=[\d_@]|\w\.(?=\w+@))\p{L}{3,}+|(?<!\p{L})\p{L}{3,}+(?=[\d_@]|\.\w+@)")
Phrase = tuple[str, ...]


class KnownDetails:
    """Finds details again wherever they stand, in any case and spacing, and also a part such as a surname."""

    def __init__(
        self, details: Iterable[tuple[str, Kind]], around: str, public: str, is_common: Callable[[str], bool]
    ) -> None:
        """around: the user's texts without these details. public: a text whose words are no secret.

        is_common: whether a name may also be an everyday word, as Bill is.
        """
        self._is_common, self._around = is_common, {*_words(around), *_words(public)}
        self._phrases: dict[str, dict[Phrase, Kind]] = defaultdict(dict)  # by their first word
        self._numbers: set[str] = set()
        told = f" {' '.join(_words(public))} "
        for text, kind in details:
            if kind == "number":
                self._numbers.update(piece for run in DIGITS.findall(text) for piece in _pieces(run))
                continue
            for phrase in filter(None, map(_words, _parts(text, kind))):
                if f" {' '.join(phrase)} " not in told and not "".join(phrase).isdigit():
                    self._phrases[phrase[0]][phrase] = kind
        self._numbers -= {piece for run in DIGITS.findall(public) for piece in _pieces(run)}

    def find(self, text: str) -> Iterator[Detail]:
        for run in DIGITS.finditer(text):
            if any(self._numbers.intersection(_pieces(each)) for each in (run[0], *run[0].split())):
                yield Detail(*run.span(), "number")
        if not self._phrases:
            return
        for part in _IN_A_USER_NAME.finditer(text):
            if self._phrases.get(word := folded(part[0]), {}).get((word,)) == "name":
                yield Detail(*part.span(), "name")
        matches = list(WORD_PART.finditer(text))
        words = tuple(folded(each[0]) for each in matches)
        for at, first in enumerate(matches):
            for phrase, kind in self._phrases.get(words[at], {}).items():
                if words[at : at + len(phrase)] == phrase and (len(phrase) > 1 or not self._is_everyday(text, first)):
                    yield Detail(first.start(), matches[at + len(phrase) - 1].end(), kind)

    def are_in(self, text: str) -> bool:
        return any(self.find(text))

    def _is_everyday(self, text: str, word: regex.Match[str]) -> bool:
        """A capital proves nothing at the start of a sentence, so there the user's own use of it decides."""
        is_plain_opening = folded(word[0]) in self._around and _SENTENCE_START.match(text, 0, word.start())
        return bool(word[0].islower() or is_plain_opening) and self._is_common(word[0])


class KnownRuns:
    """The runs of words in the user's texts. One that two different texts have is the way that such texts are put."""

    def __init__(self, texts: Iterable[str], public: Iterable[str]) -> None:
        different = {_words(text) for text in texts}
        hashes = np.fromiter((run for words in different for run in _runs(words)), np.int64)
        self._runs, counts = np.unique(hashes, return_counts=True)
        self._free = {*self._runs[counts > 1].tolist(), *(run for text in public for run in _runs(_words(text)))}

    def are_in(self, text: str, shown: Iterable[str] = ()) -> bool:
        """shown: masked copies of the user's texts, whose runs count as well."""
        runs = _runs(_words(text)) - self._free
        known = (self._runs[at : at + 1] == run for run in runs for at in [self._runs.searchsorted(run)])
        return any(each.any() for each in known) or not all(map(runs.isdisjoint, map(_shown_runs, shown)))


@lru_cache(2048)
def _shown_runs(text: str) -> set[int]:
    return _runs(_words(text))


def _parts(text: str, kind: Kind) -> Iterator[str]:
    """A detail, and the parts of it that would still give it away."""
    if len(text) > 1:
        yield text
    if kind == "name":
        yield from (each for each in regex.findall(r"\w{2,}", text) if each.casefold() not in TITLES)
    if kind == "address":
        lines = [each for each in regex.split("[,\n]", text) if len(each.split()) > 1]
        yield from (*lines, *(regex.sub(r"^\s*\d\w*", "", each) for each in lines))
    if kind == "email":
        yield from regex.findall(r"^[^@]*[._\d][^@]*(?=@)", text)


def _pieces(run: str) -> set[str]:
    """A short number whole, and each stretch of a long one."""
    digits = "".join(str(unicodedata.digit(each)) for each in run if each.isdigit())
    stretches = {digits[at : at + _SHARED_DIGITS] for at in range(len(digits) - _SHARED_DIGITS + 1)}
    return stretches or ({digits} if len(digits) >= _LEAST_DIGITS else set())


def _runs(words: Phrase) -> set[int]:
    """A hash of each run, or of a shorter text as a whole. Where there are no spaces, a character is half a word."""
    halves = tuple(half for word in words for half in ((word,) if _IS_UNSPACED.match(word) else (word, word)))
    return {hash(halves[at : at + 2 * RUN_WORDS]) for at in range(max(len(halves) - 2 * RUN_WORDS, 0) + 1)}


def _words(text: str) -> Phrase:
    return tuple(map(folded, WORD_PART.findall(text)))
