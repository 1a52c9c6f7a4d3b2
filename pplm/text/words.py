"""A text's words, by Unicode's default word boundaries (UAX #29), and phrases that stand in it as whole words."""

import unicodedata

import regex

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


def words(text: str) -> list[str]:
    """The words, without punctuation or emoji. "can't" and "3.5" are one each, and so is a Chinese character."""
    return _WORD.findall(text)


def count_words(text: str) -> int:
    return len(words(text))


def folded(text: str) -> str:
    """The text as it is compared: in one letter case, with plain apostrophes and single spaces."""
    return _SPACES.sub(" ", unicodedata.normalize("NFKC", text).casefold().replace("’", "'"))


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
