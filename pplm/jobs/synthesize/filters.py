"""What makes a draft unfit to be a row, whatever other texts there are."""

import re
from collections.abc import Iterator
from dataclasses import replace

from pplm.jobs.synthesize.demonstrations import DEMONSTRATED_PHRASES
from pplm.spec.constraints.rules import Constraints
from pplm.text.frequency import rank
from pplm.text.language import ENGLISH, is_in
from pplm.text.sentences import whole_sentences
from pplm.text.words import count_words, dedup_key, words
from pplm.writers.base import Draft, Prompt
from pplm.writers.forms import QUOTATION_MARKS, Form

_REFUSAL = re.compile(
    r"\bas an ai\b|\blanguage model, i\b|\bi (can ?not|can't|won't|am unable to|'m unable to) "
    r"(help|assist|comply) with (that|this|your)\b|\bi (can ?not|can't|won't) (fulfill?|generate)\b"
)
_PREAMBLE = re.compile(r"^((sure|certainly|okay)\W+)?here( is|'s| are) [^.!?]*:|:$")
_INSTRUCTION = re.compile("|".join([r"\bit must show\b", r"\buse the words?\b", *DEMONSTRATED_PHRASES]))
_PLACEHOLDER = re.compile(r"\[[^\W\d](?:[^\W\d]|[' ])*\]|\bxyz\b|\blorem ipsum\b|\binsert \w+ here\b")
_ENCLOSED = re.compile(f"[{QUOTATION_MARKS}]([^{QUOTATION_MARKS}]+)[{QUOTATION_MARKS}]")
_SUBJECT = re.compile(r"(?i)subject:")
_LONGEST_SIGN_OFF, _LONGEST_GREETING, _LONGEST_PARAGRAPH = 6, 8, 60  # words
_COMMON_ENGLISH, _FOREIGN = 400, 8  # a rank, and how many times lower a word that is only borrowed stands
# In words, since a short description or meaning may well stand in a real text.
_LEAST_ECHO, _LEAST_MEANING_ECHO = 4, 6


def tidied(draft: Draft, prompt: Prompt, form: Form, most_words: int | None = None) -> Draft:
    """With single spaces, at most one blank line in a row, no marks around it and nothing after its signature."""
    lines = [" ".join(line.split()) for line in draft.text.strip().split("\n")]
    if signed := [at for at, line in enumerate(lines) if at > 1 and _is_signature(line, prompt.signer)]:
        lines, draft = lines[: signed[0] + 1], replace(draft, is_cut_off=False)
        lines = lines[_SUBJECT.match(lines[0]) is not None and "subject" not in prompt.about :]
        lines = _in_paragraphs(_shortened(lines, most_words))
    text = re.sub("\n{3,}", "\n\n", "\n".join(lines).strip()) if form.has_lines else " ".join(filter(None, lines))
    return replace(draft, text=enclosed[1].strip() if (enclosed := _ENCLOSED.fullmatch(text)) else text)


def _body(lines: list[str]) -> list[int]:
    """The places of a signed letter's lines between its greeting and its sign-off."""
    inner = [at for at, line in enumerate(lines) if line][1:-1]
    return inner[:-1] if inner and count_words(lines[inner[-1]]) <= _LONGEST_SIGN_OFF else inner


def _shortened(lines: list[str], most_words: int | None) -> list[str]:
    """A signed letter without as many of the last sentences of its body as make it too long."""
    while most_words and count_words(" ".join(lines)) > most_words:
        body = _body(lines)
        if not body or not ((shorter := whole_sentences(lines[body[-1]][:-2])) or body[1:]):
            break
        lines[body[-1]] = shorter
    return lines


def _in_paragraphs(lines: list[str]) -> list[str]:
    """A signed letter whose body is one long paragraph gets a break near its middle."""
    body = _body(lines)
    if len(body) == 1 and count_words(line := lines[body[0]]) > _LONGEST_PARAGRAPH:
        first = whole_sentences(line[: len(line) * 2 // 3])
        lines[body[0]] = f"{first}\n\n{line[len(first) :].lstrip()}".lstrip()
    return lines


def _is_signature(line: str, signer: str) -> bool:
    return (
        bool(signer)
        and line.rstrip(".").casefold().endswith(signer.casefold())
        and count_words(line) <= count_words(signer) + 3
    )


def drop_reasons(
    draft: Draft, prompt: Prompt, constraints: Constraints, language: str | None = ENGLISH
) -> Iterator[str]:
    """By the names that a report counts them under."""
    text, folded = draft.text, draft.text.casefold().replace("’", "'")
    is_free = constraints.grammar() is None  # or else its end, its lines and its marks are as they were asked for
    if draft.is_refused:
        yield "refusal"
    if not any(map(str.isalpha if is_free else str.isalnum, text)):
        yield "empty"
    if draft.is_cut_off and is_free:
        yield "cut_off"
    if prompt.signer and not _is_whole_letter(text, prompt):
        yield "unsigned"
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
    if is_free and language and (not is_in(text, language) or _opens_in_english(text, language)):
        yield "wrong_language"
    if draft.is_off_label:
        yield "wrong_label"


def _opens_in_english(text: str, language: str) -> bool:
    """A model that is asked in English may begin in it, and then go on so that the whole passes for the language."""
    if language == ENGLISH:
        return False
    first, *_ = *words(text[:40]), ""
    return (own := rank(first)) < _COMMON_ENGLISH and rank(first, language) > _FOREIGN * (own + 10)


def _is_whole_letter(text: str, prompt: Prompt) -> bool:
    """Whether it has a greeting and a signature on lines of their own, and is not addressed to the one who signs it."""
    first, *_, last = text.split("\n") * 2
    if len(first.split()) > _LONGEST_GREETING and not _SUBJECT.match(first):
        return False
    senders = filter(None, (prompt.signer, prompt.sender))
    return _is_signature(last, prompt.signer) and not any(
        re.search(rf"(?i)\b{re.escape(e)}\W*$", first) for e in senders
    )


def _repeats_the_prompt(text: str, prompt: Prompt) -> bool:
    plain, about, meaning = map(dedup_key, (text, prompt.about, prompt.meaning))
    parts = (about, _LEAST_ECHO), (meaning, _LEAST_MEANING_ECHO)
    return plain == meaning or any(part in plain and count_words(part) >= least for part, least in parts)


def _lists_the_keywords(folded: str, prompt: Prompt) -> bool:
    """Whether two of the keywords stand as a list that is no part of a sentence."""
    word = "|".join(re.escape(each.casefold()) for each in prompt.keywords)
    return bool(word and re.search(rf"(^|[.,:;!?-] )({word}), ({word})($|[.,:;!?]| -)", folded))
