"""What makes a drawn text unfit to be a row, whatever its label."""

import re
from collections.abc import Iterator

from pplm.jobs.synthesize.prompts import DEMONSTRATED_PHRASES, TextRequest
from pplm.spec.constraints.rules import Constraints
from pplm.spec.sample import FinishReason
from pplm.text.dedup import dedup_key

_REFUSAL = re.compile(
    r"\bas an ai\b|\blanguage model, i\b|\bi (can ?not|can't|won't|am unable to|'m unable to) "
    r"(help|assist|comply) with (that|this|your)\b|\bi (can ?not|can't|won't) (fulfill?|generate)\b"
)
_PREAMBLE = re.compile(r"^((sure|certainly|okay)\W+)?here( is|'s| are) [^.!?]*:|:$")
_INSTRUCTION = re.compile("|".join([r"\bit must show\b", r"\buse the words?\b", *DEMONSTRATED_PHRASES]))
_PLACEHOLDER = re.compile(r"\[[a-z][a-z' ]*\]|\bxyz\b|\blorem ipsum\b|\binsert \w+ here\b")
# In words, since a short description or meaning may well stand in a real text.
_LEAST_ECHO, _LEAST_MEANING_ECHO = 4, 6


def faults(text: str, finish: FinishReason, request: TextRequest, constraints: Constraints) -> Iterator[str]:
    """The names of a text's faults, as a report counts them."""
    folded, plain = text.casefold().replace("’", "'"), dedup_key(text)
    if not re.search(r"\w", text):
        yield "empty"
    is_free = constraints.grammar() is None  # or else its end, its lines and its marks are as they were asked for
    if finish == "length" and is_free:
        yield "cut_off"
    if re.search("[\0-\x1f\x7f\ufffd]", text if is_free else " ".join(text.split())):
        yield "garbled"
    if _REFUSAL.search(folded):
        yield "refusal"
    if is_free and _PREAMBLE.search(folded):
        yield "preamble"
    if _INSTRUCTION.search(folded) or _repeats_the_request(plain, request) or _lists_the_words(folded, request):
        yield "echo"
    if is_free and _PLACEHOLDER.search(folded):
        yield "placeholder"
    yield from constraints.violated(text)


def _repeats_the_request(plain: str, request: TextRequest) -> bool:
    about, meaning = dedup_key(request.about), dedup_key(request.meaning)
    parts = (about, _LEAST_ECHO), (meaning, _LEAST_MEANING_ECHO)
    return plain == meaning or any(len(part.split()) >= least and part in plain for part, least in parts)


def _lists_the_words(folded: str, request: TextRequest) -> bool:
    """Whether two of the keywords stand as a list that is no part of a sentence."""
    word = "|".join(re.escape(each.casefold()) for each in request.words)
    return bool(word and re.search(rf"(^|[.,:;!?-] )({word}), ({word})($|[.,:;!?]| -)", folded))
