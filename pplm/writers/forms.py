"""The form of a task's texts, as its description, its constraints and its real texts call for it.

The lists of words are model-written.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import regex

from pplm.spec import limits
from pplm.spec.constraints.rules import Constraints
from pplm.text.words import count_words

QUOTATION_MARKS = '"“”„«»「」'
_SHARE = 0.1  # of the real texts, that makes a mark part of the form
_TEXTS_READ = 1_000
_USUAL_WORDS = 80  # of an e-mail or the like, where nothing gives a length
_LETTERS = r"(e-?)?mail|letter|brief(?=$| an| eine| von)|anschreiben|courriel|lettre|carta|correo|lettera|邮件|メール"
_OTHER_FORMS = r"poem|haiku|limerick|lyrics|dialog(ue|o)?|conversation|transcript|essay|article|recipe|gedicht|poème"
# What the description's first words name, as in "a long e-mail to a bank", but not "the subject of an e-mail".
_OPENING = r"(?i)^(?:(?!(?:of|about|on|for|to|from|in|by|with|that|über|sur|sobre|eine[rs])\b)[\w'’-]+,? ){0,5}?"
_PARTS = r"\b(?![ -](?:subject|title|head|address|open|greet|sign|name|line|snippet|summary|topic|search|quer|request))"
_LETTER = regex.compile(rf"{_OPENING}(?:{_LETTERS}){_PARTS}")
_LONG_FORM = regex.compile(rf"{_OPENING}(?:{_LETTERS}|{_OTHER_FORMS}){_PARTS}")
_ONE_LINE = regex.compile(r"(?i)\b(one|single|a|first|last|opening)[ -](line|sentence)\b")
_LINES = regex.compile(
    r"(?i)\b(paragraphs|line breaks?|(own|new|separate) line|lines|multi-?line|stanzas?|verses|bullet"
    r"|absätzen?|zeilen|paragraphes|párrafos|paragrafi|parágrafos)\b"
)
_SIGNED = regex.compile(
    r"(?i)\b(?<!(no|without|without a) )(signature|signed|sign-off|unterschrift|signatur|firma\b(?<!e firma))\b"
)
_UNSIGNED = regex.compile(r"(?i)\b(no|without) (a |any )?(greeting (or|and) )?(signature|sign-off)|\b(body|unsigned)\b")
_QUOTES = regex.compile(rf"(?i)\b(quot\w*|dialog\w*|direct speech|zitat\w*|citation|citas?)\b|[{QUOTATION_MARKS}]")
_NUMBER_OF_WORDS = regex.compile(
    r"(?i)(?<!(?:most|under|than|up to|max\w*\.?) \d*)(?:(\d{2,4})(?: to | and |[-–]))?(\d{2,4})[ -]?"
    r"(?:words?|wörtern?|worten?|mots|palabras|parole|palavras|woorden|слов|字|語)"
)


@dataclass(frozen=True)
class Form:
    has_lines: bool = False
    has_quotes: bool = False
    is_signed: bool = False  # so that it ends with the name that its prompt gives
    words: int | None = None  # the usual length, where that is known


def form_of(about: str, constraints: Constraints, real: Sequence[str]) -> Form:
    some = [text.strip() for text in real[:: max(1, len(real) // _TEXTS_READ)] if text.strip()]

    def is_shown(marks: str) -> bool:
        return bool(some) and sum(any(mark in text for mark in marks) for text in some) >= _SHARE * len(some)

    is_long = not some and bool(_LONG_FORM.match(about)) and not _ONE_LINE.search(about)
    has_lines = is_long or is_shown("\n") or bool(_LINES.search(about))
    is_letter = has_lines and not some and bool(_LETTER.match(about) or _SIGNED.search(about))
    has_quotes = is_shown(QUOTATION_MARKS) or bool(_QUOTES.search(about)) or '"' in "".join(constraints.include)
    words = _USUAL_WORDS if has_lines else None
    if some:
        words = math.ceil(np.quantile(list(map(count_words, some)), 0.6))
    if named := _NUMBER_OF_WORDS.search(about):
        words = (int(named[1] or named[2]) + int(named[2])) // 2
    least, most = constraints.min_words or 0, constraints.max_words or limits.TEXT_WORDS
    words = (
        None if words is None else min(max(words, min(least * 6 // 5, (least + most) // 2)), most - (most - least) // 4)
    )
    is_signed = is_letter and not (_UNSIGNED.search(about) or constraints.grammar())
    return Form(has_lines, has_quotes, is_signed, words)
