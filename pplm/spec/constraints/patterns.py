"""What is known of a regular expression before a model follows it: its shortest match, and whether it is too costly."""

from functools import cache, lru_cache
from random import Random

import regex
from llguidance import LLMatcher, LLParserLimits, LLTokenizer, TokenizerWrapper, regex_to_lark

_PART = regex.compile(
    r"(?P<nothing>\(\?[a-zA-Z-]+\)|[$^]|\\[AzbB])"
    r"|(?P<opening>\((?:\?(?:P?<\w+>|[a-zA-Z-]*:))?)"
    r"|(?P<repeat>[?*+]|\{\s*(?P<least>\d{1,12})[\d\s,]*\})\??"
    r"|(?P<set>\[\^?\]?(?:\\.|\[:\^?\w+:\]|[^\]\\])*+\]|\\[pP](?:\{[^}]*\}|\w)|\\x\w\w|\\u\w{4}|\\.|\.)"
    r"|.",
    regex.DOTALL,
)
# A vocabulary far smaller than a model's, with limits to match.
_TRIAL_TOKENS, _TRIAL_STEPS = 4000, 30
_TRIAL_LIMITS = LLParserLimits(step_lexer_fuel=60_000, max_lexer_states=8_000, verbose_errors=False)


def shortest_match(pattern: str, most: int) -> str | None:
    """None if a part of the pattern takes more than `most` characters.

    Syntax that it does not know, such as operations on sets, can make it a text that does not match.
    """
    groups: list[list[list[str]]] = [[[]]]  # each open group's alternatives, each as its pieces
    for part in _PART.finditer(pattern):
        pieces = groups[-1][-1]
        if part["opening"]:
            groups.append([[]])
        elif part["repeat"] and pieces:
            times = int(part["least"] or part["repeat"] == "+")
            if len(pieces[-1]) * times > most:
                return None
            pieces[-1] *= times
        elif part[0] == "|":
            groups[-1].append([])
        elif part[0] == ")" and len(groups) > 1:
            closed = _shortest(groups.pop())
            groups[-1][-1].append(closed[: most + 1])
        elif not part["nothing"]:
            pieces.append(_member(part[0]) if part["set"] else part[0])
    return match if len(match := _shortest(groups[0])) <= most else None


def has_too_many_states(pattern: str) -> bool:
    """Whether its automaton, which is built as texts are read, grows out of bounds on some made-up words."""
    lark = f'%llguidance {{"no_forcing": true}}\nstart: /{regex_to_lark(pattern)}/'
    matcher, draw = LLMatcher(_trial_tokenizer(), lark, log_level=0, limits=_TRIAL_LIMITS), Random(0)
    for _ in range(_TRIAL_STEPS):
        allowed = [token for token, flag in enumerate(matcher.compute_logit_bias()) if flag and token]
        if not allowed:
            break
        matcher.consume_token(draw.choice(allowed))
    return regex.search("(?i)fuel|too many|TooComplex", matcher.get_error()) is not None


class _MadeUpWords:
    eos_token_id, bos_token_id, special_token_ids = 0, None, (0,)

    def __init__(self) -> None:
        draw, letters = Random(0), b"eeettaaooiinnsshrdlcumwfgypbvkTASI012"
        words = {
            b" " * draw.randrange(2) + bytes(draw.choices(letters, k=draw.randint(2, 9))) for _ in range(_TRIAL_TOKENS)
        }
        self.tokens = [b"<end>", *(bytes([byte]) for byte in range(1, 255)), *sorted(words)]

    def __call__(self, text: bytes) -> list[int]:
        return list(text)


@cache
def _trial_tokenizer() -> LLTokenizer:
    return LLTokenizer(TokenizerWrapper(_MadeUpWords()), slices=[])


def _shortest(alternatives: list[list[str]]) -> str:
    return min(map("".join, alternatives), key=len)


@lru_cache(1024)
def _member(characters: str) -> str:
    try:
        found = regex.search(characters, _candidates())
    except regex.error:
        return "a"
    return found[0] if found else "a"


@cache
def _candidates() -> str:
    return "a0A ." + "".join(map(chr, [*range(33, 127), 10, *range(1, 33), *range(161, 0xD800)]))
