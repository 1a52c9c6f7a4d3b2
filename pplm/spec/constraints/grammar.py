"""A regular expression or JSON schema as an llguidance grammar, and a short way to end a text that follows it."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache, lru_cache
from itertools import islice
from typing import Any

from llguidance import LLMatcher, LLParserLimits, LLTokenizer, regex_to_lark

from pplm.spec import limits
from pplm.spec.constraints.patterns import has_too_many_states, shortest_match
from pplm.spec.constraints.schemas import narrow

# Every text being drawn has its own lexer, at up to 2 KB a state.
PARSER_LIMITS = LLParserLimits(max_lexer_states=60_000, max_grammar_size=100_000, verbose_errors=False)
# With a choice of white space, a small model can spend all its tokens on it.
_LAYOUT = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
_FILLERS = b'"@.0a1n-: ' + bytes(range(33, 255)) + bytes(range(32))
_PROSE = sum(1 << byte for byte in b"az 0.,")
_HINTS_TRIED = 300
_ESCAPE = re.compile(rb"\\.", re.DOTALL)
_PATTERNS_TRIED, _COUNTED = 8, re.compile(r"\d\}|\.\.\.")
_TOO_COSTLY = "is too costly to compile. Simplify it, with fewer alternatives and smaller counts."
_TOO_LONG = f"asks for more than {limits.MATCH_BYTES:,} bytes of text, or for one with no end. Ask for less."


class BadGrammar(Exception):
    """A pattern or schema cannot be used. The message goes on from the field's name."""


class Grammar:
    def __init__(self, body: str, is_json: bool, patterns: Sequence[str]) -> None:
        """body: in llguidance's Lark syntax. patterns: the regular expressions in it. Raises BadGrammar."""
        self.body, self.is_json, self._hints = body, is_json, []
        for pattern in patterns:
            if (match := shortest_match(pattern, limits.MATCH_BYTES)) is None:
                raise BadGrammar(_TOO_LONG)
            self._hints.append(json.dumps(match, ensure_ascii=False)[1:].encode() if is_json else match.encode())
        self._start = _byte_matcher(body)
        # A schema's pattern may match anywhere in its string.
        wholes = (re.sub(r"^(?!\^)|(?<!\$)$", ".*", each) if is_json else each for each in patterns)
        if any(map(has_too_many_states, islice(filter(_COUNTED.search, wholes), _PATTERNS_TRIED))):
            raise BadGrammar(_TOO_COSTLY)
        ending = (cursor := Cursor(self)).ending()
        if cursor.error:
            raise BadGrammar(_explained(cursor.error, is_json))
        if ending is None and not patterns:
            raise BadGrammar(_TOO_LONG)
        self.shortest = ending or b""

    def matches(self, text: str) -> bool:
        matcher = self._start.deep_copy()
        return matcher.consume_tokens(list(text.encode())) and matcher.is_accepting()

    def may_hold(self, word: str) -> bool:
        """False only if no match has this word in any letter case."""
        if self.is_json or not word.isalnum():
            return True
        both = f"BOTH\nBOTH: {self.body} & /(?is:.*{regex_to_lark(re.escape(word))}.*)/"
        matcher = _byte_matcher(both, LLParserLimits(initial_lexer_fuel=20_000, step_lexer_fuel=20_000))
        matcher.compute_bitmask()
        return not matcher.get_error().startswith("NoExtension")


class Cursor:
    """A text's place in a grammar, byte by byte."""

    def __init__(self, grammar: Grammar) -> None:
        self._grammar, self._matcher = grammar, grammar._start.deep_copy()
        self._text, self.error = b"", ""

    def add(self, text: bytes) -> None:
        self._text += text
        self._matcher.consume_tokens(list(text))

    def room_for(self, text: bytes) -> int:
        """How many of these bytes may come next."""
        return self._matcher.validate_tokens(list(text))

    def ends_with(self, ending: bytes) -> bool:
        return self._matcher.validate_tokens([*ending, _bytes().eos_token]) > len(ending)

    @property
    def in_string(self) -> bool:
        return self._grammar.is_json and _ESCAPE.sub(b"", self._text).count(b'"') % 2 == 1

    def ending(self, opening: bytes = b"", like: bytes = b"") -> bytes | None:
        """A short way to end the text that starts with `opening`, if one is found. like: an ending that it had before.

        It closes whatever can be closed, and goes on as the grammar's shortest matches do. Where neither helps, it
        tries another byte each time that it is offered the same ones, so that it leaves loops.
        """
        matcher, before = self._matcher, self._text
        if matcher.is_error() or (opening and self.room_for(opening) < len(opening)):
            self.error = matcher.get_error()
            return None
        self.add(opening)
        offers: Counter[int] = Counter()
        tried, in_string = 0, self.in_string
        while not matcher.is_accepting() and len(self._text) - len(before) <= limits.MATCH_BYTES:
            allowed = int.from_bytes(matcher.compute_bitmask(), "little") & (2**255 - 1)
            if not allowed:
                break
            closers = b"" if not self._grammar.is_json else b'"' if in_string else b"}],"
            step = bytes(byte for byte in closers if allowed >> byte & 1)[:1]
            for tokens in () if step or tried > _HINTS_TRIED else self._known_endings(allowed, in_string, like):
                if matcher.validate_tokens(tokens) == len(tokens):
                    step = bytes(tokens[:-1] if tokens[-1] == _bytes().eos_token else tokens)
                if step or (tried := tried + 1) > _HINTS_TRIED:
                    break
            if not step and allowed & _PROSE == _PROSE:
                step = b"a"  # a part that takes any text is not long enough yet
            if not step:
                choices = [byte for byte in _FILLERS if allowed >> byte & 1] if allowed.bit_count() > 1 else []
                step = bytes([choices[offers[allowed] % len(choices)] if choices else allowed.bit_length() - 1])
                offers[allowed] += 1
            self.add(step)
            in_string = self.in_string if b'"' in step else in_string
        added, is_whole, self.error = self._text[len(before) :], matcher.is_accepting(), matcher.get_error()
        matcher.rollback(len(added))
        self._text = before
        return added if is_whole else None

    def _known_endings(self, allowed: int, in_string: bool, like: bytes) -> Iterator[list[int]]:
        """The last bytes of what has ended this text, a match or a string before, the fewest first."""
        end = [_bytes().eos_token]
        own = [(hint, [] if in_string else end) for hint in self._grammar._hints if in_string == self._grammar.is_json]
        for hint, last in [(like, end), *own] if self._grammar.is_json else [*own, (like, end)]:
            for at in reversed(range(len(hint))):
                if allowed >> hint[at] & 1:
                    yield [*hint[at:], *last]


@lru_cache(limits.GRAMMARS)
def regex_grammar(pattern: str) -> Grammar:
    return Grammar(f"/{regex_to_lark(pattern, use_ascii='d') or '(?:)'}/", False, [pattern])


@lru_cache(limits.GRAMMARS)
def schema_grammar(schema: str) -> Grammar:
    """schema: as JSON."""
    narrow(written := json.loads(schema))
    body = f"%json {json.dumps(written | {'x-guidance': _LAYOUT})}"
    return Grammar(body, True, list(dict.fromkeys(_patterns(written))))


def _patterns(schema: Any) -> Iterator[str]:
    if isinstance(schema, dict):
        if isinstance(pattern := schema.get("pattern"), str):
            yield pattern
        if isinstance(by_name := schema.get("patternProperties"), dict):
            yield from by_name
    for below in schema.values() if isinstance(schema, dict) else schema if isinstance(schema, list) else ():
        yield from _patterns(below)


@cache
def _bytes() -> LLTokenizer:
    return LLTokenizer("byte")


def _byte_matcher(body: str, parser_limits: LLParserLimits = PARSER_LIMITS) -> LLMatcher:
    lark = f'%llguidance {{"no_forcing": true}}\nstart: {body}'
    return LLMatcher(_bytes(), lark, log_level=0, limits=parser_limits)


def _explained(error: str, is_json: bool) -> str:
    if error.startswith("NoExtension"):
        return "matches no text. Change it."
    if re.search("fuel|too (large|big|complex|many)|TooComplex|limit|max is", error, re.IGNORECASE):
        return _TOO_COSTLY
    if "coerce_one_of" in error:
        return "has a oneOf whose choices may overlap, which cannot be enforced. Use anyOf."
    if "retriev" in error:
        return "has a $ref to another document. Copy that into its $defs."
    found = re.search(r"^error: (.*)|(lookarounds not supported)", error, re.MULTILINE)
    stated = found[1] or found[2] if found else re.sub(r"^at \d+\(\d+\): (failed .*?: )?", "", error)
    cause = stated.partition("\n")[0]
    hint = "Mend or remove that." if is_json else r"Write it with no look-around, \b or back-reference."
    return f"cannot be used: {cause[:200].rstrip('.')}. {hint if is_json or 'not supported' in cause else 'Mend it.'}"
