"""Keeping a text between its fewest and most words, and ending it as a sentence ends."""

import math
import re

from pplm.decode.constraints.draft import Choice, Draft
from pplm.decode.constraints.tokens import TokenTable
from pplm.text.frequency import FUNCTION_WORDS, rank
from pplm.text.words import count_words, joins

STOPS_OFFERED = 12
_TOKENS_A_WORD = 1.35
_SENTENCE = 14  # in words: with less room than this, no other one begins
_FIRST_LEVEL, _LAST_LEVEL, _AT_THE_LIMIT = -1.5, -7.0, -10.0
_STOP = re.compile(r"[.!?。！？।؟][\"”’')]*\s*")
# After an initial, a title or a list's number, the sentence goes on.
_ENDED = re.compile(rf"(?<!\b[A-Z])(?<!\b[DJMS][rst])(?<!\bMrs)(?<!\bvs)(?<!\n\d)(?<!^\d){_STOP.pattern}$|[.!?]\s*\n$")
_NUMBER_STOPS = tuple(f"{digit}." for digit in range(10))


class Length:
    def __init__(self, table: TokenTable, least: int | None, most: int | None) -> None:
        self._table, self._least, self._most = table, least or 0, most or math.inf
        self.words = self._spaced = 0

    def add(self, draft: Draft) -> None:
        self.words, self._spaced = count_words(draft.text), len(draft.text.split())

    def words_needed(self, draft: Draft) -> int:
        """Where it can, a text also keeps its bounds by a count of spaces, which takes "well-known" as one word."""
        is_close = self.words >= self._most or self._spaced < 0.7 * self.words or draft.tokens_left < 4
        return max(0, self._least - (self.words if is_close else min(self.words, self._spaced)))

    @property
    def words_left(self) -> float:
        return self._most - (self.words if self.words < self._least else max(self.words, self._spaced))

    def bound(self, choice: Choice, draft: Draft) -> None:
        table, in_word = self._table, joins(draft.text[-1:])
        if self.words_left < 8:
            choice.narrow(table.adding_at_most(max(0, int(self.words_left)), in_word) | table.ends)
        if (needed := self._least - self.words) > 0 and not draft.begun:
            if draft.tokens_left <= needed + 1:
                choice.narrow(table.where(count_words) & ~table.adding_at_most(0, True))
            elif draft.tokens_left < 1.15 * needed + 2:
                choice.narrow(table.where(count_words))

    def end_a_sentence(self, choice: Choice, draft: Draft, is_complete: bool) -> None:
        """is_complete: whether the text may end as it is."""
        table, text = self._table, draft.text
        room = min(self.words_left, (draft.tokens_left - 1) / _TOKENS_A_WORD)
        last_stretch = min(_SENTENCE, max(7, 0.45 * (self.words + room)), self.words + room - 1)
        if room > max(last_stretch, 1) or draft.begun:
            return
        quote = '"' if text.count('"') % 2 else "”" if text.count("“") > text.count("”") else ""
        stops, joining = table.where(_is_a_stop), table.where(_continues) & table.adding_at_most(0, True)
        fitting = stops & table.holding(quote) if quote else table.where(_is_a_bare_stop)
        if is_complete and _ENDED.search(text[-12:]):
            closing = table.encode(quote.encode()) if text[-1] in ".!?" else ()
            # A token that joins on shows that the stop was no end, as in "3.5".
            choice.narrow(1 << closing[0] if closing else table.ends | joining * text.endswith(_NUMBER_STOPS))
            choice.ends_if_blocked = True
            return
        if 0.5 <= room < 1.5:
            choice.narrow(~table.where(_is_a_function_word) & (table.where(count_words) | stops | table.ends))
        if not is_complete:
            choice.narrow(~stops if room < 7 else -1)  # too few words would be left for another sentence
            return
        level = _LAST_LEVEL + (_FIRST_LEVEL - _LAST_LEVEL) * room / max(last_stretch, 1)
        if room < 0.5:
            choice.narrow(fitting | table.where(_is_a_bare_stop) | table.ends | joining * joins(text[-1:]))
            choice.ends_if_blocked, level = True, _AT_THE_LIMIT
        for token in table.shortest(fitting or stops, STOPS_OFFERED):
            choice.favour(token, level)


def _is_a_bare_stop(text: str) -> bool:
    return len(text.rstrip()) == 1 and _is_a_stop(text)


def _is_a_stop(text: str) -> bool:
    return _STOP.fullmatch(text) is not None


def _is_a_function_word(text: str) -> bool:
    return text[0] == " " and text[1:].isalpha() and rank(text) < FUNCTION_WORDS


def _continues(text: str) -> bool:
    return joins(text[0])
