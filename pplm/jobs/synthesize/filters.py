"""What makes a draft unfit to be a row, whatever other texts there are."""

import re
from collections.abc import Iterator

from pplm.jobs.synthesize.prompts import DEMONSTRATED_PHRASES
from pplm.spec.constraints.rules import Constraints
from pplm.text.language import ENGLISH, language_of
from pplm.text.words import dedup_key
from pplm.writers.base import Draft, Prompt

_REFUSAL = re.compile(
    r"\bas an ai\b|\blanguage model, i\b|\bi (can ?not|can't|won't|am unable to|'m unable to) "
    r"(help|assist|comply) with (that|this|your)\b|\bi (can ?not|can't|won't) (fulfill?|generate)\b"
)
_PREAMBLE = re.compile(r"^((sure|certainly|okay)\W+)?here( is|'s| are) [^.!?]*:|:$")
_INSTRUCTION = re.compile("|".join([r"\bit must show\b", r"\buse the words?\b", *DEMONSTRATED_PHRASES]))
_PLACEHOLDER = re.compile(r"\[[a-z][a-z' ]*\]|\bxyz\b|\blorem ipsum\b|\binsert \w+ here\b")
# In words, since a short description or meaning may well stand in a real text.
_LEAST_ECHO, _LEAST_MEANING_ECHO = 4, 6


def tidied(text: str) -> str:
    """With single spaces, and at most one blank line in a row."""
    return re.sub("\n{3,}", "\n\n", "\n".join(" ".join(line.split()) for line in text.strip().split("\n")))


def drop_reasons(draft: Draft, prompt: Prompt, constraints: Constraints, language: str = ENGLISH) -> Iterator[str]:
    """By the names that a report counts them under."""
    text, folded = draft.text, draft.text.casefold().replace("’", "'")
    is_free = constraints.grammar() is None  # or else its end, its lines and its marks are as they were asked for
    if not any(map(str.isalpha if is_free else str.isalnum, text)):
        yield "empty"
    if draft.is_cut_off and is_free:
        yield "cut_off"
    if re.search("[\0-\x1f\x7f\ufffd]", " ".join(text.split())):
        yield "garbled"
    if _REFUSAL.search(folded):
        yield "refusal"
    if is_free and _PREAMBLE.search(folded):
        yield "preamble"
    if _INSTRUCTION.search(folded) or _repeats_the_prompt(text, prompt) or _lists_the_keywords(folded, prompt):
        yield "echo"
    if is_free and _PLACEHOLDER.search(folded):
        yield "placeholder"
    yield from constraints.violated(text)
    if is_free and language != ENGLISH and language_of(text, language) != language:
        yield "wrong_language"
    if draft.is_off_label:
        yield "wrong_label"


def _repeats_the_prompt(text: str, prompt: Prompt) -> bool:
    plain, about, meaning = map(dedup_key, (text, prompt.about, prompt.meaning))
    parts = (about, _LEAST_ECHO), (meaning, _LEAST_MEANING_ECHO)
    return plain == meaning or any(len(part.split()) >= least and part in plain for part, least in parts)


def _lists_the_keywords(folded: str, prompt: Prompt) -> bool:
    """Whether two of the keywords stand as a list that is no part of a sentence."""
    word = "|".join(re.escape(each.casefold()) for each in prompt.keywords)
    return bool(word and re.search(rf"(^|[.,:;!?-] )({word}), ({word})($|[.,:;!?]| -)", folded))
