"""A text's words, by Unicode's default word boundaries (UAX #29), and phrases that stand in it as whole words."""

import unicodedata

import regex

# For a character class: the scripts that put no space between words, or none before a particle.
UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}ー\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{LB=SA}"
# What a name is matched by: a run of letters and digits, so "Ada" in "Ada's", or one character of an unspaced script.
WORD_PART = regex.compile(rf"(?V1)(?=[{UNSPACED}])\X|[\w--[{UNSPACED}]]+")
_MARKS = r"[\p{WB=Extend}\p{WB=Format}\p{WB=ZWJ}]*+"
_LETTER = r"\p{WB=ALetter}\p{WB=Hebrew_Letter}"
_MIDDLE = r"\p{WB=MidNumLet}\p{WB=Single_Quote}"
_WORD = regex.compile(
    rf"(?:[{_LETTER}]++{_MARKS}(?:[\p{{WB=MidLetter}}{_MIDDLE}](?=[{_LETTER}]))?"  # can't, e.g
    rf"|\p{{WB=Numeric}}++{_MARKS}(?:[\p{{WB=MidNum}}{_MIDDLE}](?=\p{{WB=Numeric}}))?"  # 1,000.5
    rf"|(?<!_)_++(?=[{_LETTER}\p{{WB=Numeric}}]))++_*+"
    rf"|(?:\p{{WB=Katakana}}{_MARKS})++"
    rf"|[\p{{L}}\p{{Nl}}]{_MARKS}"
)
# Thai, Chinese and Japanese put no spaces between words, so their letters never continue a neighbouring word.
_JOINING = regex.compile(rf"[{_LETTER}\p{{WB=Numeric}}_]|(?!\p{{LB=SA}}|\p{{Variation_Selector}})\p{{M}}")
_SPACES = regex.compile(r"\s+")
_RUN = regex.compile(r"\w+")  # Unlike the standard library's, it holds the marks that many scripts write vowels with.


def words(text: str) -> list[str]:
    """The words, without punctuation or emoji. "can't" and "3.5" are one each, and so is a Chinese character."""
    return _WORD.findall(text)


def count_words(text: str) -> int:
    return len(words(text))


def distinct(text: str) -> float | None:
    """The mean of the distinct 1-, 2- and 3-gram shares of lower-cased words, over the sizes that the text has."""
    own = words(text.lower())
    ngrams = [[tuple(own[at : at + size]) for at in range(len(own) - size + 1)] for size in (1, 2, 3)]
    shares = [len(set(found)) / len(found) for found in ngrams if found]
    return sum(shares) / len(shares) if shares else None


def folded(text: str) -> str:
    """The text as it is compared: in one letter case, with plain apostrophes and single spaces."""
    return _SPACES.sub(" ", unicodedata.normalize("NFKC", text).casefold().replace("’", "'"))


def dedup_key(text: str) -> str:
    """A key that texts share if they differ only in case, spacing or punctuation."""
    plain = unicodedata.normalize("NFKC", text).casefold()
    return " ".join(_RUN.findall(plain) or plain.split())


def joins(character: str) -> bool:
    """Whether it makes one word with a letter beside it."""
    return _JOINING.match(character) is not None


def is_boundary(text: str, at: int) -> bool:
    return not (0 < at < len(text) and joins(text[at - 1]) and joins(text[at]))


def holds(text: str, phrase: str) -> bool:
    """Whether the phrase stands in the text, and not as part of a longer word. Both are `folded`."""
    at = text.find(phrase)
    while at >= 0 and not (is_boundary(text, at) and is_boundary(text, at + len(phrase))):
        at = text.find(phrase, at + 1)
    return at >= 0
