"""Bringing phrases into a text where they fit.

A place fits a word when the model finds the word likelier there than it is in any text. The fit that is asked for
falls as the text goes on, so a word waits for a good place while it can. It is forced only when room runs out.

A model that was asked for a word finds it likely everywhere, so it is left to place it unaided for most of the text.
"""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from pplm.decode.constraints.draft import Choice, Draft
from pplm.decode.constraints.tokens import TokenTable, token_set
from pplm.spec.constraints.rules import as_compared
from pplm.text.frequency import rank
from pplm.text.words import count_words, holds, joins

SPELLINGS = 4
_FIRST_FIT, _FALL = 4.0, 6.0  # in nats: the fit asked for at first, and how far that falls until the phrases are due
_DUE = 0.75  # of the text
_UNAIDED = 0.75  # of the way until they are due
_REPLY_TOKENS = 12  # for each phrase and one more, since a reply may end long before its last token
_PAUSE = 3  # tokens after one phrase in which another is less welcome
_FRAGMENT = 3.0
_BEGUN = 3.0  # less fit is asked of a word for each of its tokens that is written
# The level of a phrase's next word at first. Where that is less likely, the phrase is left for later.
_NEXT_WORD = -4.5
_SENTENCE_START = re.compile(r"(^|[.!?\n\"“:])[\s*-]*$")
_OPENS_A_WORD = re.compile(r"(^|[\s\"“(\[*])$")


@dataclass
class _Phrase:
    typed: str
    folded: str
    spelling: tuple[int, ...]  # within a sentence
    usual: float  # of that spelling's first token
    best_fit: float = -math.inf  # of the places that it was not put in

    def handicap(self, spelling: tuple[int, ...], usual: float) -> float:
        """How much more fit is asked of a first token that says little of the whole, or that is rare by its case."""
        rarer = max(0, self.usual - usual) if self.spelling else 0
        return rarer + _FRAGMENT * (len(spelling) > len(self.spelling)) + _FRAGMENT / 2 * (" " in self.typed)


class Inclusion:
    def __init__(self, table: TokenTable, phrases: Sequence[str], is_reply: bool, is_prompted: bool) -> None:
        self._table, self._is_unaided = table, is_prompted
        spelled = ((each, table.encode(f" {each}".encode())) for each in phrases)
        self._phrases = [
            _Phrase(each, as_compared(each), own, self._usual(own[0]) if own else 0) for each, own in spelled
        ]
        self.lacking = self._phrases
        self._due = _REPLY_TOKENS * (len(phrases) + 1) if is_reply and not is_prompted else math.inf
        self._offered: list[tuple[_Phrase, tuple[int, ...], int]] = []  # with a spelling, and its tokens so far
        self._begun: list[tuple[_Phrase, tuple[int, ...], int]] = []
        self._is_bound = False  # to finish a word whose first token was not the model's own choice
        self._must_close = False
        self._last_placed = -_PAUSE

    @property
    def tokens_needed(self) -> int:
        return sum(len(each.spelling) for each in self.lacking)

    @property
    def words_needed(self) -> int:
        return sum(count_words(each.typed) for each in self.lacking)

    def add(self, token: int, draft: Draft, fits: Mapping[int, float], was_favoured: bool) -> None:
        """fits: the logit of each token that was offered, less the best one's."""
        for phrase, spelling, done in self._offered:
            if not done and spelling[0] in fits:
                usual = self._usual(spelling[0])
                phrase.best_fit = max(phrase.best_fit, fits[spelling[0]] - usual - phrase.handicap(spelling, usual))
        self._begun = [(p, own, done + 1) for p, own, done in self._offered if own[done] == token and own[done + 1 :]]
        self._is_bound = bool(self._begun) and (self._is_bound or was_favoured)
        self._last_placed = draft.step if was_favoured else self._last_placed
        if self._is_unaided:  # so a word may run on into a longer one, and be lacking again
            self.lacking = [each for each in self._phrases if not holds(draft.folded, each.folded)]
        placed = [each for each in self.lacking if holds(draft.folded, each.folded)]
        self._must_close = any(draft.folded.endswith(each.folded) for each in placed) and joins(draft.folded[-1])
        if placed:
            self.lacking = [each for each in self.lacking if each not in placed]
            self._begun = [each for each in self._begun if each[0] not in placed]
            self._last_placed = draft.step

    def shape(self, choice: Choice, draft: Draft, spare: float, is_possible: Callable[[Sequence[int]], bool]) -> None:
        """spare: the tokens that the text has to spare, with all that it must still hold."""
        table, self._offered = self._table, list(self._begun)
        if self._must_close:
            choice.narrow(~table.where(_continues_a_word))
        if not self.lacking:
            return
        in_word = any(not table.bytes[spelling[done]].startswith(b" ") for _, spelling, done in self._begun)
        if self._begun and (spare < 1 or (self._is_bound and in_word)):
            choice.narrow(token_set(spelling[done] for _, spelling, done in self._begun))
            return
        spare -= 2 * len(self.lacking)
        progress = max(draft.step / self._due, draft.step / (_DUE * (draft.step + spare)) if spare > 0 else 2)
        self._is_unaided &= progress < _UNAIDED
        if not (draft.begun or self._is_unaided):
            spellings = ((phrase, each) for phrase in self.lacking for each in self._spellings(phrase, draft))
            self._offered += [(p, own, 0) for p, own in spellings if choice.allowed >> own[0] & 1 and is_possible(own)]
        pause = max(0, _PAUSE - (draft.step - self._last_placed))
        for phrase, spelling, done in self._offered:
            fit = _FIRST_FIT - _FALL * progress - 2 * _FALL * max(0, progress - 1)
            if progress > 0.4 and phrase.best_fit > -math.inf:
                fit = min(fit, phrase.best_fit + _FALL * (0.6 - progress))
            if not done:
                level = (usual := self._usual(spelling[0])) + fit + pause + phrase.handicap(spelling, usual)
            elif in_word:
                level = self._usual(spelling[done]) + fit - _BEGUN * done
            else:
                level = _NEXT_WORD - _FALL * progress**2
            choice.favour(spelling[done], level)
        if spare + 2 * len(self.lacking) < 1:
            choice.narrow(token_set(spelling[done] for _, spelling, done in self._offered))

    def _spellings(self, phrase: _Phrase, draft: Draft) -> set[tuple[int, ...]]:
        ending, typed = (draft.before + draft.text)[-8:], phrase.typed
        cases = {typed, typed[0].upper() + typed[1:]} if _SENTENCE_START.search(ending) else {typed}
        spaces = ["", " "] if _OPENS_A_WORD.search(ending) else [" "]
        if typed[0].isalpha() and not joins(typed[0]) and not ending[-1:].isascii():
            spaces = [""]  # within a script that has none
        return {self._table.encode(f"{space}{each}".encode()) for each in cases for space in spaces} - {()}

    def _usual(self, token: int) -> float:
        """A token's usual logit less the best one's, by Zipf's law."""
        return math.log(0.2 / (rank(self._table.texts[token]) + 150))


def _continues_a_word(text: str) -> bool:
    return joins(text[0]) or text[0] == "\ufffd"
