"""A trained model's tokenizer. It joins word pieces into text as people write it."""

import json
import re
from collections.abc import Mapping, Sequence
from functools import cached_property, reduce
from typing import Any, NamedTuple

from tokenizers import Tokenizer

from pplm.models.pretrained.token_bytes import token_bytes

WORD = re.compile(r"\w+")
_CLOSING = frozenset(".,!?;:%)]}'’”-/_…")
_OPENING = frozenset("([{£$€¥#‘“-/_")
_AFTER_APOSTROPHE = frozenset(("s", "t", "d", "m", "ll", "re", "ve"))
_UNSPACED = re.compile("[\u3000-\u30ff\u3400-\u9fff\uff00-\uffef]")
_SENTENCE_OPENING = re.compile(r"(^|[.!?] )(\w)")
_POINTER_SPELLING = " Xx"  # constraints take a pointer for one word, and check the finished text


class Mark(NamedTuple):
    """A token that follows the characters from `start` to `end`, or replaces them."""

    start: int
    end: int
    token: int
    replaces: bool


class TextTokenizer:
    """Text to tokens and back.

    saved: the `tokenizer` as its library writes it, any `capitals` to put back, and a count of `pointers`.
    """

    def __init__(self, saved: Mapping[str, Any]) -> None:
        self._tokenizer = Tokenizer.from_str(json.dumps(saved["tokenizer"]))
        self._tokenizer.encode_special_tokens = True  # a user's "[SEP]" is text
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()
        self._has_pieces = saved["tokenizer"]["model"]["type"] == "WordPiece"
        self._capitals: Mapping[str, str] = saved.get("capitals", {})
        self._capitalises_sentences = saved.get("capitalises_sentences", False)
        self.special = {each["id"] for each in saved["tokenizer"]["added_tokens"] if each["special"]}
        self.unknown: int | None = self._tokenizer.token_to_id(saved["tokenizer"]["model"].get("unk_token") or "")
        first_pointer = self._tokenizer.get_vocab_size()
        self.size: int = first_pointer + saved.get("pointers", 0)
        self.pointers = range(first_pointer, self.size)

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        return [each.ids for each in self._tokenizer.encode_batch_fast(list(texts), add_special_tokens=False)]

    def encode_marked(self, text: str, marks: Sequence[Mark]) -> list[int]:
        encoded, waiting = self._tokenizer.encode(text, add_special_tokens=False), sorted(marks, reverse=True)
        tokens: list[int] = []
        for token, (start, end) in zip(encoded.ids, encoded.offsets, strict=True):
            while waiting and start >= waiting[-1].end:
                tokens.append(waiting.pop().token)
            if not (waiting and waiting[-1].replaces and end > waiting[-1].start):
                tokens.append(token)
        return tokens + [mark.token for mark in reversed(waiting)]

    def decode(self, tokens: Sequence[int]) -> str:
        """The tokens' text. No token changes the text before it, so a completion can be cut from the whole's end."""
        if not self._has_pieces:
            return str(self._tokenizer.decode(list(tokens))).removeprefix(" ")
        return self._cased(reduce(self._joined, (token for token in tokens if token not in self.special), ""))

    def continued(self, text: str, tokens: Sequence[int]) -> str:
        """Someone's own text, unchanged, with more tokens."""
        if not text:
            return self.decode(tokens)
        if self._has_pieces:
            whole = reduce(self._joined, (token for token in tokens if token not in self.special), text)
            return text + self._cased(whole)[len(text) :]
        opening = self.encode(["a"])[0]  # since a text's first token loses its space
        return text + self.decode([*opening, *tokens])[len(self.decode(opening)) :]

    def token_bytes(self) -> list[bytes]:
        spellings = self.spellings[: self.pointers.start]
        own = token_bytes(spellings, lambda token: self._tokenizer.id_to_token(token) or "", self.special)
        return own + [_POINTER_SPELLING.encode()] * len(self.pointers)

    def _joined(self, text: str, token: int) -> str:
        piece = self._tokenizer.id_to_token(token) or ""
        return text + (piece[2:] if piece.startswith("##") else piece if _touches(text, piece) else f" {piece}")

    def _cased(self, text: str) -> str:
        """The text with its capitals put back, at the same length."""
        text = WORD.sub(lambda word: self._capitals.get(word[0], word[0]), text)
        if self._capitalises_sentences:
            return _SENTENCE_OPENING.sub(lambda at: at[1] + at[2].title()[0], text)
        return text

    @cached_property
    def spellings(self) -> list[str]:
        """Each token's text within a sentence, with the space before it."""
        tokens, pointers = range(self.pointers.start), [_POINTER_SPELLING] * len(self.pointers)
        if not self._has_pieces:
            return [*self._tokenizer.decode_batch([[token] for token in tokens]), *pointers]
        pieces = (self._tokenizer.id_to_token(token) or "" for token in tokens)
        own = [each[2:] if each.startswith("##") else each if each in _CLOSING else f" {each}" for each in pieces]
        return own + pointers


def _touches(text: str, piece: str) -> bool:
    """Whether no space comes between them. Word pieces keep no record of that around punctuation."""
    last, in_quotes = text[-1:], text.count('"') % 2 == 1
    return (
        not text
        or piece in _CLOSING
        or last in _OPENING
        or (in_quotes and '"' in (last, piece))
        or (last in "'’" and piece in _AFTER_APOSTROPHE)
        or (last in ".,:" and text[-2:-1].isdigit() and piece[0].isdigit())
        or bool(_UNSPACED.match(last) and _UNSPACED.match(piece))
    )
