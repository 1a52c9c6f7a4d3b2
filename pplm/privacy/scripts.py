"""Names outside the Latin script, which the recognizer often misses, and the locale that goes with a script."""

from collections.abc import Iterator
from functools import cache
from importlib import import_module

import regex

from pplm.privacy.details import Detail

# Faker's. Kana comes before Han, which Japanese uses too.
_LOCALES = {
    r"\p{Hiragana}\p{Katakana}": "ja_JP",
    r"\p{Han}": "zh_CN",
    r"\p{Hangul}": "ko_KR",
    r"\p{Cyrillic}": "ru_RU",
    r"\p{Arabic}": "ar_AA",
    r"\p{Hebrew}": "he_IL",
    r"\p{Greek}": "el_GR",
    r"\p{Devanagari}": "hi_IN",
    r"\p{Bengali}": "bn_BD",
    r"\p{Tamil}": "ta_IN",
    r"\p{Thai}": "th_TH",
    r"\p{Armenian}": "hy_AM",
    r"\p{Georgian}": "ka_GE",
}
LATIN_LOCALE = "en_US"
_LATIN, _OTHER = regex.compile(r"\p{Latin}"), regex.compile(r"(?V1)[\p{L}--\p{Latin}]")
_FOREIGN = regex.compile(rf"(?V1){_OTHER.pattern}(?:[ ·・'’-]?(?:{_OTHER.pattern}|\p{{M}}))+")


def locale_of(text: str) -> str:
    """The locale of the script that most of a text is in."""
    if _is_latin(text):
        return LATIN_LOCALE
    return next((locale for script, locale in _LOCALES.items() if regex.search(f"[{script}]", text)), LATIN_LOCALE)


def by_script(text: str) -> Iterator[Detail]:
    """In a Latin text, whatever is in another script. In others, the names that Faker lists."""
    names = _FOREIGN if _is_latin(text) else _listed_names(locale_of(text))
    return (Detail(*match.span(), "name") for match in names.finditer(text))


def _is_latin(text: str) -> bool:
    return len(_LATIN.findall(text)) >= len(_OTHER.findall(text))


@cache
def _listed_names(locale: str) -> regex.Pattern[str]:
    lists = import_module(f"faker.providers.person.{locale}").Provider
    if locale in ("zh_CN", "ja_JP", "ko_KR"):  # where half of a name is as short as an ordinary word
        pattern = r"\L<family> ?\L<given>"
    elif locale == "th_TH":
        pattern = r"\L<given> \L<family>"
    else:  # with the next word if that is capitalised or has the Arabic article; or any two capitalised words
        pattern = r"\b(?=\w{4})(?:\L<given>|\L<family>)\b(?: (?:\p{Lu}|ال)\w+)?"
        pattern += r"|(?<=[\w,] )\p{Lu}\p{Ll}+(?: \p{Lu}\p{Ll}+)+"
    return regex.compile(pattern, given=list(lists.first_names), family=list(lists.last_names))
