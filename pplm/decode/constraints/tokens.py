"""Sets of a model's tokens by what they spell. A set is an int with a bit for each token, as llguidance's masks are."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, lru_cache
from itertools import accumulate
from typing import Any
from weakref import WeakKeyDictionary, proxy

import numpy as np
from llguidance import LLTokenizer, TokenizerWrapper
from torch import Tensor

from pplm.decode.constraints.repeats import token_kinds
from pplm.models.base import Backbone
from pplm.text.words import count_words, folded, joins

TokenSet = int
_KEPT = 4096
# The first bytes of a character, other than of punctuation, which starts with E2.
_BEGUN_LETTER = re.compile(rb"(?:[\xc2-\xdf]|[\xe0\xe1\xe3-\xef][\x80-\xbf]?|[\xf0-\xf4][\x80-\xbf]{0,2})\Z")
_tables: "WeakKeyDictionary[Backbone[Any], TokenTable]" = WeakKeyDictionary()


def token_set(tokens: Iterable[int]) -> TokenSet:
    listed = list(tokens)
    flags = np.zeros(max(listed, default=0) + 1, bool)
    flags[listed] = True
    return int.from_bytes(np.packbits(flags, bitorder="little").tobytes(), "little")


def first_tokens(tokens: TokenSet, count: int) -> list[int]:
    """Those with the lowest ids."""
    packed = np.frombuffer(tokens.to_bytes(tokens.bit_length() // 8 + 1, "little"), np.uint8)
    return list(np.flatnonzero(np.unpackbits(packed, bitorder="little").view(bool))[:count].tolist())


class Spellings:
    """Some tokens' texts, to be searched."""

    def __init__(self, texts: dict[int, str]) -> None:
        self._sorted = sorted((text, token) for token, text in texts.items())
        self._joined = "\0".join(text for text, _ in self._sorted)
        self._starts = [0, *accumulate(len(text) + 1 for text, _ in self._sorted)]

    def starting(self, start: str) -> Iterator[tuple[int, str]]:
        for at in range(bisect_left(self._sorted, (start,)), len(self._sorted)):
            text, token = self._sorted[at]
            if not text.startswith(start):
                return
            yield token, text

    def holding(self, part: str) -> Iterator[tuple[int, str, int]]:
        """Each token that holds it, with its text and the place, once for each place."""
        found = -1
        while (found := self._joined.find(part, found + 1)) >= 0:
            text, token = self._sorted[at := bisect_right(self._starts, found) - 1]
            yield token, text, found - self._starts[at]


class TokenTable:
    """What constraints need to know of a vocabulary. Each part is worked out when it is first asked for."""

    def __init__(self, backbone: Backbone[Any]) -> None:
        self._backbone = proxy(backbone)  # or the model could never be unloaded
        self.size, self.end = backbone.vocabulary_size, backbone.eos_ids[0]
        self.bytes = (backbone.token_bytes() + [b""] * self.size)[: self.size]
        for token in backbone.eos_ids:
            self.bytes[token] = b""
        self.texts = [each.decode(errors="replace") for each in self.bytes]
        self.ends = token_set(backbone.eos_ids)
        self.where = lru_cache(_KEPT)(self._where)
        self.spelling = self.where(bool)
        self.encode = lru_cache(_KEPT)(self._encode)
        self.shortest = lru_cache(_KEPT // 16)(self._shortest)
        self.starting, self.holding = lru_cache(_KEPT)(self._starting), lru_cache(_KEPT)(self._holding)
        self.folded_after = lru_cache(_KEPT)(self._folded_after)
        self.adding_at_most = lru_cache(_KEPT)(self._adding_at_most)

    def _shortest(self, tokens: TokenSet, count: int) -> list[int]:
        """Which are the commonest of a set of marks."""
        return sorted(first_tokens(tokens, self.size), key=lambda token: len(self.bytes[token]))[:count]

    def _where(self, test: Callable[[str], object]) -> TokenSet:
        return token_set(token for token, text in enumerate(self.texts) if text and test(text))

    @cached_property
    def within_a_character(self) -> TokenSet:
        return token_set(token for token, own in enumerate(self.bytes) if b"\x80" <= own[:1] < b"\xc0")

    @cached_property
    def opening_a_character(self) -> TokenSet:
        return token_set(
            token for token, own in enumerate(self.bytes) if b"" < own < b"\x80" or b"\xc2" <= own < b"\xf5"
        )

    @cached_property
    def kinds(self) -> Tensor:
        return token_kinds(self.bytes).to(self._backbone.device)

    @cached_property
    def grammar_tokenizer(self) -> LLTokenizer:
        return LLTokenizer(TokenizerWrapper(_Tokenizer(self)))

    @cached_property
    def _exact(self) -> Spellings:
        return Spellings({token: text for token, text in enumerate(self.texts) if text})

    @cached_property
    def _by_bytes(self) -> dict[bytes, int]:
        return {own: token for token, own in enumerate(self.bytes)}

    @cached_property
    def _word_counts(self) -> tuple[Any, Any]:
        """The words in each token, counting a character that it only begins, and whether it would continue one."""
        counts = [
            count_words(text) + bool(_BEGUN_LETTER.search(own))
            for own, text in zip(self.bytes, self.texts, strict=True)
        ]
        return np.array(counts), np.array([joins(text[:1]) for text in self.texts])

    def _encode(self, text: bytes) -> tuple[int, ...]:
        """The model's own tokens for it if those spell it exactly, and otherwise the longest that fit."""
        tokens = self._backbone.encode([text.decode(errors="ignore")])[0]
        if b"".join(self.bytes[token] for token in tokens) == text:
            return tuple(tokens)
        tokens = []
        while piece := next((text[:n] for n in range(min(len(text), 32), 0, -1) if text[:n] in self._by_bytes), b""):
            tokens.append(self._by_bytes[piece])
            text = text[len(piece) :]
        return tuple(tokens)

    def _starting(self, start: str) -> TokenSet:
        return token_set(token for token, _ in self._exact.starting(start))

    def _holding(self, part: str) -> TokenSet:
        return token_set(token for token, _, _ in self._exact.holding(part))

    def _folded_after(self, begun: bytes) -> Spellings:
        """The tokens' folded texts, where the text ends with these bytes of an unfinished character."""
        if not begun:
            return Spellings({token: folded(text) for token, text in enumerate(self.texts) if text})
        going_on = ((token, self.bytes[token]) for token in first_tokens(self.within_a_character, self.size))
        return Spellings({token: folded((begun + own).decode(errors="replace")) for token, own in going_on})

    def _adding_at_most(self, words: int, in_word: bool) -> TokenSet:
        counts, continues = self._word_counts
        return token_set(np.flatnonzero(counts - (continues & in_word) <= words).tolist()) & self.spelling


class _Tokenizer:
    """A table as llguidance takes a tokenizer."""

    def __init__(self, table: TokenTable) -> None:
        self._table, self.eos_token_id, self.bos_token_id = proxy(table), table.end, None
        self.tokens = [own or b"<[%d]>" % token for token, own in enumerate(table.bytes)]
        self.special_token_ids = [token for token, own in enumerate(table.bytes) if not own]

    def __call__(self, text: bytes) -> list[int]:
        return list(self._table.encode(text))


def token_table(backbone: Backbone[Any]) -> TokenTable:
    if backbone not in _tables:
        _tables[backbone] = TokenTable(backbone)
    return _tables[backbone]
