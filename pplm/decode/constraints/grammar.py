"""Keeping a text to a grammar, and bringing it to a valid end within its tokens."""

import math
import re
from collections.abc import Iterator, Sequence

from llguidance import LLMatcher

from pplm.decode.constraints.draft import Choice, Draft
from pplm.decode.constraints.tokens import TokenSet, TokenTable, first_tokens, token_set
from pplm.spec.constraints.grammar import PARSER_LIMITS, Cursor, Grammar
from pplm.text.words import count_words

CLOSERS_OFFERED = 32
_MARGIN = 2  # tokens, since an ending is not always spelt as it was planned
_WATCHED = 64  # with fewer tokens to spare than this, what would need more is ruled out
_LAST_CHARACTERS = 24  # of a part of bounded length, in which it looks for a place to close
_FIRST_LEVEL, _LAST_LEVEL = -1.0, -9.0
_LAST_TOKENS = 12  # to spare, in which a match looks for a place to end
_FEW = 24
_FILLER, _WORD = re.compile(b"aaa+"), re.compile(" [A-Za-z]{2,}|[A-Za-z]{3,}")
_DIGIT = re.compile(rb"\d")
_OPENS_WITH_PUNCTUATION, _PUNCTUATION = re.compile(r'[^"]*"[,:\]}]'), re.compile(r" ?[,:\]}]")
_COMMA_INSIDE = re.compile(r'[^"]*,"')
_EMPTY_LIST = re.compile(rb"( ?\[?)\]")


def start_matcher(table: TokenTable, grammar: Grammar, lead: str) -> LLMatcher:
    """lead: white space that the first token spells and the completion leaves out."""
    opening = "".join(f'"\\u{ord(character):04x}" ' for character in lead)
    # Text that the grammar forces is spelt in the model's usual tokens, which WordPiece cannot do for a lone space.
    options = "" if table.encode(b" ") else '%llguidance {"no_forcing": true}\n'
    lark = f"{options}start: {opening}{grammar.body}"
    return LLMatcher(table.grammar_tokenizer, lark, log_level=0, limits=PARSER_LIMITS)


class GrammarState:
    """One text's place in a grammar, and the shortest ending that it is known to have."""

    def __init__(self, table: TokenTable, grammar: Grammar, start: LLMatcher, lead: str) -> None:
        self._table, self._grammar, self._matcher, self._cursor = table, grammar, start.deep_copy(), Cursor(grammar)
        self._lead = len(lead.encode())
        self._ending, self._is_stale = grammar.shortest, False
        self._string_tokens, self._is_closing = 0, False

    @property
    def is_whole(self) -> bool:
        return self._matcher.is_accepting()

    def allowed(self) -> TokenSet:
        """Empty if the grammar is finished, or has proved too costly."""
        return int.from_bytes(self._matcher.compute_bitmask(), "little") & self._table.spelling

    def is_possible(self, tokens: Sequence[int]) -> bool:
        return self._matcher.validate_tokens(list(tokens)) == len(tokens)

    def is_on_the_way(self, token: int, drawn: int) -> bool:
        """Whether `drawn` and the text's ending spell this token too, only in more pieces."""
        whole, start = self._table.bytes[token], self._table.bytes[drawn]
        return bool(start) and whole.startswith(start) and self._ending.startswith(whole)

    def add(self, token: int) -> None:
        spelling, self._lead = self._table.bytes[token][self._lead :], 0
        self._matcher.consume_token(token)
        self._cursor.add(spelling)
        self._string_tokens = 0 if b'"' in spelling else self._string_tokens + 1
        if self._ending.startswith(spelling) and not self._is_stale:
            self._ending = self._ending[len(spelling) :]
        elif not (self._string_tokens and self._ending[:1] == b'"' and self._cursor.ends_with(self._ending)):
            self._is_stale = True

    def spare(self, draft: Draft, words_left: float) -> float:
        """The tokens that are left beside those of the text's ending."""
        if self._is_stale and (
            self._grammar.is_json or min(draft.tokens_left, words_left) < len(self._ending) + _WATCHED
        ):
            self._ending, self._is_stale = self._cursor.ending(like=self._ending) or b"", False
        return self._spare_after(self._ending, draft, words_left)

    def shape(self, choice: Choice, draft: Draft, words_left: float, is_lacking: bool) -> None:
        """is_lacking: whether the text needs more words than its ending has."""
        spare = self.spare(draft, words_left)
        in_haste = spare == self._spare_after(self._ending, draft, math.inf)  # or else `max_words` is what ends it
        if not self._grammar.is_json and spare < _LAST_TOKENS and not is_lacking and draft.step > 2 * spare:
            self._is_closing |= draft.text.endswith((".", "!", "?"))
        if not self._ending:
            self._end_if_due(choice, draft, spare, is_lacking, in_haste)
        elif (spare < 1 or self._is_closing) and not self._lead:
            words = choice.allowed & self._table.where(_WORD.fullmatch) if self._is_at_filler() else 0
            choice.narrow(words or token_set(self._toward_the_end(choice.allowed)), in_haste)
        elif self._grammar.is_json:
            self._shape_json(choice, draft, words_left, is_lacking, in_haste)
        elif is_lacking:
            choice.narrow(~self._table.holding(chr(self._ending[-1])) if len(self._ending) < 3 else -1)
        elif (urgency := max(1 - spare / _LAST_TOKENS, self._fullness())) > 0 and not self._ending[:1].isalnum():
            for token in (*self._table.encode(self._ending)[:1], *self._table.encode(b".")):
                choice.favour(token, _level(urgency), in_haste and urgency > self._fullness())

    def _end_if_due(self, choice: Choice, draft: Draft, spare: float, is_lacking: bool, in_haste: bool) -> None:
        choice.ends_if_blocked = draft.step > 0
        if is_lacking or not self.is_whole:
            return
        if spare < min(len(self._grammar.shortest), draft.step, _LAST_TOKENS / 2):
            choice.replace(self._table.ends, in_haste)  # going on could call for another ending, with no room for it
        elif " " in draft.text[1:] and self._fullness() > 0.7:
            choice.narrow(~self._table.starting(" "))  # another word might be cut

    def _shape_json(self, choice: Choice, draft: Draft, words_left: float, is_lacking: bool, in_haste: bool) -> None:
        table, ending = self._table, self._ending
        in_string = self._cursor.in_string and ending[:1] == b'"'
        self._keep_quotes_clear(choice)
        self._refuse_more_items(choice, draft, words_left, in_string, in_haste)
        if draft.text.strip() in ("", "{", "["):  # an empty document is seldom what was wanted
            choice.narrow(~(table.holding("}") | table.holding("]")))
        if is_lacking and b'""' not in ending[in_string:]:  # no string that is still to come could hold the words
            choice.narrow(~table.holding("]"))
            if in_string and self._cursor.room_for(b'", "aaaaaaaa') < 12:
                choice.narrow(~table.holding('"'))
        if in_string:
            self._close_string(choice, self.spare(draft, words_left), in_haste)

    def _is_at_filler(self) -> bool:
        """Whether the ending starts with letters that stand for any, to give a part its least length."""
        rest = self._ending.lstrip(b"a")
        return rest != self._ending and self._cursor.ends_with(rest.rjust(len(self._ending), b"e"))

    def _fullness(self) -> float:
        """From 0 to 1 over the last characters that a part of bounded length has room for."""
        room = self._cursor.room_for(b"a" * _LAST_CHARACTERS)
        return 1 - room / _LAST_CHARACTERS if room else 0

    def _toward_the_end(self, allowed: TokenSet) -> Iterator[int]:
        """The ending's first token, and others that lead to an ending as short. So a value is still the model's."""
        table, planned = self._table, self._table.encode(self._ending)
        yield from planned[:1]
        first = b"".join(table.bytes[token] for token in planned[:1])
        digits = (table.encode(_DIGIT.sub(b"%d" % digit, first, 1)) for digit in range(10) if _DIGIT.search(first))
        few = first_tokens(allowed, _FEW) if 1 < allowed.bit_count() <= _FEW else [each[0] for each in digits if each]
        for token in few:
            own = self._cursor.ending(table.bytes[token], like=self._ending)
            if own and len(table.encode(own[len(table.bytes[token]) :])) < len(planned):
                yield token

    def _keep_quotes_clear(self, choice: Choice) -> None:
        """Rule out what a model writes when it takes an opening quotation mark for a closing one, or JSON for prose."""
        if not self._cursor.in_string:
            choice.narrow(~self._table.where(_OPENS_WITH_PUNCTUATION.match))
        else:
            choice.narrow(~self._table.where((_COMMA_INSIDE if self._string_tokens else _PUNCTUATION).match))

    def _spare_after(self, ending: bytes, draft: Draft, words_left: float) -> float:
        words = words_left - count_words(ending.decode(errors="ignore"))
        filling = sum(len(run) // 3 + 1 for run in _FILLER.findall(ending))
        tokens = len(self._table.encode(_FILLER.sub(b"", ending))) + filling
        return min(draft.tokens_left - tokens - _MARGIN, words)

    def _refuse_more_items(
        self, choice: Choice, draft: Draft, words_left: float, in_string: bool, in_haste: bool
    ) -> None:
        """Rule out a comma or a list's first item in place of a closing bracket, if what it begins would not fit."""
        ending = self._ending
        if self._spare_after(ending, draft, words_left) > _WATCHED + len(self._grammar.shortest):
            return
        starts = [ending[:at] + b"," for at in range(in_string, len(ending) - len(ending[in_string:].lstrip(b"}]")))]
        if not in_string and (empty := _EMPTY_LIST.match(ending)):
            starts += [empty[1] + opening for opening in (b"{", b"[", b'"')]
        for start in starts:
            longer = self._cursor.ending(start, like=ending)
            if longer and self._spare_after(longer, draft, words_left) < 3 * longer.count(b'""') + 2:
                choice.narrow(~self._table.holding(start.decode().strip()), in_haste)

    def _close_string(self, choice: Choice, spare: float, in_haste: bool) -> None:
        """Have a string end where it can within its share of the tokens, so that later ones get theirs."""
        share = 0.9 * (spare + self._string_tokens) / (1 + self._ending[1:].count(b'""'))
        urgency = max(2 * self._string_tokens / share - 1, fullness := self._fullness())
        if urgency > 0 and self._string_tokens:
            closers = choice.allowed & self._table.holding('"') & ~self._table.holding("\\")
            for token in self._table.shortest(closers, CLOSERS_OFFERED):
                choice.favour(token, _level(urgency), in_haste and urgency > fullness)


def _level(urgency: float) -> float:
    return _FIRST_LEVEL + (_LAST_LEVEL - _FIRST_LEVEL) * urgency
