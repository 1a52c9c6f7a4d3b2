"""Where a text's last whole sentence ends.

sentencex proposes the breaks. It is made for finished texts, so what it says of a cut-off one's end needs more care.
"""

import regex
import sentencex

from pplm.text.language import ENGLISH, language_of

_MARK = r"[\p{Sentence_Terminal}…]"
_CLOSER = r"""(?:["'*_~`\p{Pe}\p{Pf}“«]|\[\d{1,3}\])"""  # quotes, brackets, Markdown, and references such as [1]
_END = regex.compile(  # from the last to the first
    rf"(?r)(?<!{_MARK})(?P<marks>{_MARK}+)(?P<closers>{_CLOSER}{{0,12}})(?=\s|$)"
    r"|(?P<marks>[。！？]+)(?P<closers>[」』”）*]*)"
)
_LAST_WORD = regex.compile(r"(?r)[\w.]{0,20}$")
_LIST_NUMBER = regex.compile(r"(?r)\n[ \t*#]{0,8}\d{1,2}$")
_NEXT = regex.compile(r"\S")
_NEVER_LAST = ("vs", "cf", "viz", "approx", "ca")


def whole_sentences(text: str, is_finished: bool = False) -> str:
    """The text up to the end of its last whole sentence; empty if it has none. is_finished: it was not cut off."""
    # A language picks the abbreviations. Texts in any language borrow English ones, so a break must be one in both.
    languages = {ENGLISH, language_of(text)}
    breaks = set.intersection(*(_breaks(text, each) for each in languages))
    ends = (end for end in _END.finditer(text) if _ends_sentence(text, end, breaks, languages, is_finished))
    return next((text[: end.end()] for end in ends), "")


def _breaks(text: str, language: str) -> set[int]:
    sentences = sentencex.get_sentence_boundaries(language, text)
    return {each["start_index"] + len(each["text"].rstrip()) for each in sentences}


def _ends_sentence(text: str, end: regex.Match[str], breaks: set[int], languages: set[str], is_finished: bool) -> bool:
    following = found[0] if (found := _NEXT.search(text, end.end())) else ""
    if is_finished and not following:
        return True
    if end[0] == "." and _LIST_NUMBER.match(text, 0, end.start()):
        return False
    if following and not breaks.isdisjoint(range(end.start() + 1, end.end() + 1)):
        return not (following.islower() and end["closers"].startswith(tuple("\"'”’»"))) or end["marks"] == "."
    if following.islower() or following.isdigit():
        return False
    if end[0] != ".":
        return not following or bool(end["closers"])
    word = found[0] if (found := _LAST_WORD.match(text, 0, end.start())) else ""
    if all(len(sentencex.segment(each, f"{word}. Xyz")) > 1 for each in languages):
        return not following  # or else it stands within quotation marks
    # It counts as an abbreviation, but so do "no", "me" and "art".
    return word == "I" or (word.isalpha() and word.islower() and len(word) > 1 and word not in _NEVER_LAST)
