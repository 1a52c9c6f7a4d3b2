"""The tokens that would complete an excluded phrase or a stop string, however its beginning was tokenised."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache

from pplm.decode.constraints.draft import Draft
from pplm.decode.constraints.tokens import TokenSet, TokenTable, token_set
from pplm.spec.constraints.rules import as_compared
from pplm.text.words import is_boundary, joins

_LEAST_STEM = 4


class Exclusion:
    """A phrase at the very end of a token counts as whole. Otherwise the model would be left to misspell it."""

    def __init__(self, table: TokenTable, excluded: Sequence[str], included: Sequence[str]) -> None:
        self._table, self._phrases = table, {as_compared(each) for each in excluded} - {""}
        wanted = " ".join(map(as_compared, included))
        self._phrases |= {stem for each in excluded for stem in self._stems(each) if stem not in wanted}
        self._rests: dict[str, list[str]] = defaultdict(list)
        for phrase in self._phrases:
            for cut in range(len(phrase)):
                self._rests[phrase[:cut]].append(phrase[cut:])
        self._longest = max(map(len, self._rests), default=0)
        self._within, self._after = lru_cache(256)(self._holding), lru_cache(1024)(self._completing)

    def banned(self, draft: Draft) -> TokenSet:
        text = draft.folded
        banned = self._within(draft.begun)
        for at in range(max(0, len(text) - self._longest), len(text) + 1):
            if text[at:] in self._rests and is_boundary(text, at):
                banned |= self._after(text[at:], draft.begun, at == len(text) and joins(text[-1:]))
        return banned

    def _stems(self, word: str) -> Iterator[str]:
        """A rare word but for its last token. A model that has come so far has no other word to write."""
        tokens = self._table.encode(f" {word}".encode())
        stem = as_compared("".join(self._table.texts[token] for token in tokens[:-1]))
        if len(tokens) > 2 and word.isascii() and word.isalpha() and len(stem) >= _LEAST_STEM:
            yield stem

    def _holding(self, begun: bytes) -> TokenSet:
        spellings = self._table.folded_after(begun)
        return token_set(
            token
            for phrase in self._phrases
            for token, text, at in spellings.holding(phrase)
            if at and is_boundary(text, at) and is_boundary(text, at + len(phrase))
        )

    def _completing(self, start: str, begun: bytes, in_word: bool) -> TokenSet:
        spellings = self._table.folded_after(begun)
        rests = [rest for rest in self._rests[start] if not (in_word and joins(rest[0]))]
        rests += [f" {rest}" for rest in rests if start.endswith(" ")]
        return token_set(
            token for rest in rests for token, text in spellings.starting(rest) if is_boundary(text, len(rest))
        )


def stopping(table: TokenTable, stops: Sequence[str], text: str) -> TokenSet:
    tokens = 0
    for stop in stops:
        tokens |= table.holding(stop)
        for cut in range(1, len(stop)):
            tokens |= table.starting(stop[cut:]) if text.endswith(stop[:cut]) else 0
    return tokens
