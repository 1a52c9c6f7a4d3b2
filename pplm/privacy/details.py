"""Personal details, and the patterns that find those which have a shape. The word lists here are model-written."""

from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

import regex

Kind = Literal["name", "address", "email", "url", "number", "date", "secret"]


class Detail(NamedTuple):
    """A span of a text."""

    start: int
    end: int
    kind: Kind


DIGITS = regex.compile(r"\d(?:[ ./()\p{Pd}\xa0]{0,2}\d)*")
TITLES = frozenset("mr mrs ms miss mx dr prof sir madam herr frau mme sr sra".split())  # noqa: SIM905

_LEAST_DIGITS = 6
_NOT_A_REFERENCE = regex.compile(
    r"(?:(?:19|20)\d\d[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](?:19|20)\d\d|\d\d?/\d\d?/\d\d)(?: \d\d?)?"  # a date
    r"|(?:19|20)\d\d ?[-–/] ?(?:19|20)?\d\d|\d+\.\d\d?|[1-9]\d{0,2}(?:[ .\xa0]?000)+"  # years, or an amount
)
_STREETS = (
    "Street|St|Road|Rd|Avenue|Ave|Lane|Ln|Drive|Dr|Close|Court|Ct|Way|Place|Pl|Boulevard|Blvd|Terrace|Crescent|Gardens|"
    "Grove|Square|Row|Mews|Parkway|Highway|Circle|Trail|Walk|Hill|Park|Rise"
)
_PATTERNS: tuple[tuple[Kind, str], ...] = (
    ("email", r"(?<![\w.+'%-])[\w.+'%-]+@[\w-]+(?:\.[\w-]+)+"),
    ("number", r"(?i)(?:\b(?:ending|ends)(?: in| with)? |[*•x]{2}[ -]?)\K\d{4}\b"),
    ("address", rf"\b\d{{1,5}}[A-Za-z]?,? (?:\p{{Lu}}[\w'’.-]* ){{1,3}}(?:{_STREETS})\b"),
    ("address", r"\b\p{Lu}[\w-]{1,40}(?i:stra(?:ße|sse)|str\.|weg|gasse|platz|allee|straat|gatan) \d{1,4}[a-z]?\b"),
    ("address", r"\b(?:Flat|Apt\.?|Apartment|Suite|P\.?O\.? Box) #?\d\w*"),
    ("address", r"\b[A-Z]{1,2}\d[A-Z\d]? \d[A-Z]{2}\b|\b[A-Z]\d[A-Z] \d[A-Z]\d\b"),  # British and Canadian postcodes
)
_ADDRESS_GAP = regex.compile(r"[\s,]+(?:\p{Lu}[\w'’.-]*[\s,]+){0,3}")  # such as a town


def by_pattern(text: str) -> list[Detail]:
    """E-mail addresses, long numbers, and street addresses of the commonest forms."""
    shaped = (Detail(*match.span(), kind) for kind, pattern in _PATTERNS for match in regex.finditer(pattern, text))
    return [*shaped, *_long_numbers(text)]


def _long_numbers(text: str) -> Iterator[Detail]:
    for match in DIGITS.finditer(text):
        is_money = regex.search(r"\p{Sc}", text[max(match.start() - 1, 0) : match.end() + 1])
        if sum(map(str.isdigit, match[0])) >= _LEAST_DIGITS and not (is_money or _NOT_A_REFERENCE.fullmatch(match[0])):
            yield Detail(*match.span(), "number")


def merged(text: str, details: Iterable[Detail]) -> list[Detail]:
    """The details in order, with one for those that overlap or are parts of one name or address."""
    joined: list[Detail] = []
    for detail in sorted(details, key=lambda each: (each.start, -each.end)):
        if joined and _belong_together(text, last := joined[-1], detail):
            longer = max(last, detail, key=lambda each: each.end - each.start)
            joined[-1] = Detail(last.start, max(last.end, detail.end), longer.kind)
        else:
            joined.append(detail)
    return joined


def _belong_together(text: str, first: Detail, second: Detail) -> bool:
    gap = text[first.end : second.start]
    if first.kind == second.kind == "address":
        return not gap or bool(_ADDRESS_GAP.fullmatch(gap))
    return second.start < first.end or (first.kind == second.kind and gap in ("", " "))


def redacted(text: str, details: Iterable[Detail]) -> str:
    """The text without its details, which are in order."""
    for start, end, _ in reversed(list(details)):
        text = f"{text[:start]} {text[end:]}"
    return text
