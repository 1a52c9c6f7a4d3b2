"""Which language texts are in, by ISO 639-1 code."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import cache

import regex
from babel import Locale
from babel.core import get_global

ENGLISH = "en"
_TEXTS, _CHARACTERS = 600, 300  # that are read
_TEXTS_A_PASSAGE = 3  # since one short text says too little
_SURE_NATS = 20  # by which another language must be likelier than the expected one. A few words favour any by 10.
_ENGLISH_NATS = 3
_ENGLISH_OPENING = re.compile(r"(?i)(an?|the|one) ")
# Not "in French restaurants".
_NAMED = re.compile(r"\b[Ii]n ([A-Z]\w+)(?=$|[^\w\s'’-]| (?:to|from|about|by|for|on|that|with)\b)|\b(\w+)-language\b")


@cache
def language_names() -> dict[str, str]:
    """In English, by code."""
    return {code: name for code, name in Locale(ENGLISH).languages.items() if len(code) == 2}


def language_of(text: str) -> str:
    """English, unless the text is surely in another."""
    best = max(scores := _scores(text), key=scores.__getitem__)
    return best if scores[best] - scores[ENGLISH] > _SURE_NATS else ENGLISH


def is_in(text: str, language: str) -> bool:
    """Of what a model wrote when it was asked in English, and so a small lead for English counts against it.

    A language that cannot be identified must only not be English.
    """
    import py3langid

    if language == ENGLISH == py3langid.classify(text[: 3 * _CHARACTERS])[0]:  # which is quicker than ranking them all
        return True
    lead = (best := max((scores := _scores(text)).values())) - scores.get(language, best)
    if language == ENGLISH:
        return lead <= 2 * _SURE_NATS  # since codes, lists and names count as English
    others = max(score for code, score in scores.items() if code != ENGLISH)
    return lead <= _SURE_NATS and scores[ENGLISH] - scores.get(language, others) <= _ENGLISH_NATS


def is_in_script(word: str, language: str) -> bool:
    """Whether it is in Latin letters if the language is, and in others if that is not."""
    is_latin = "_Latn" in get_global("likely_subtags").get(language, "_Latn")
    return is_latin == bool(regex.match(r"\p{Latin}", word))


def _scores(text: str) -> dict[str, float]:
    import py3langid  # which the API and the client never need

    return {code: score for code, score in py3langid.rank(text[: 3 * _CHARACTERS]) if code in language_names()}


def language_shares(texts: Sequence[str]) -> dict[str, float]:
    """The share of the texts in each language, commonest first. Empty if none has a letter."""
    read = [text[:_CHARACTERS] for text in texts[:: max(1, len(texts) // _TEXTS)] if any(map(str.isalpha, text))]
    passages = [" ".join(read[at : at + _TEXTS_A_PASSAGE]) for at in range(0, len(read), _TEXTS_A_PASSAGE)]
    return {code: count / len(passages) for code, count in Counter(map(language_of, passages)).most_common()}


def language_named(about: str) -> str | None:
    """The one that a description asks for, as in "a complaint in German"."""
    codes = {name: code for code, name in language_names().items()}
    return next((codes[name] for found in _NAMED.findall(about) for name in found if name in codes), None)


def language_of_description(about: str) -> str:
    """An English one may well be about "a pizza quattro formaggi"."""
    return ENGLISH if _ENGLISH_OPENING.match(about) else language_of(about)
