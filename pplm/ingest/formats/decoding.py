"""From a file's bytes to its text."""

import codecs
import re

import chardet

from pplm.ingest.table import Table

# Unicode, and the code pages in which Windows saves text.
_UNICODE = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
_ENCODINGS = [*_UNICODE, *(f"cp125{at}" for at in range(8)), "cp874", "cp932", "gb18030", "cp949", "cp950"]
# chardet gives a few lines from Excel about 0.07, so its own threshold of 0.2 would refuse them.
_UNSURE = 0.02
# A code block with a few lines of talk around it. A quote in those would make it part of a cell.
_OPENING_FENCE = re.compile(r'(?:[^\n"`]*+\n){0,6}?```[a-zA-Z]*+[ \t]*+\n')
_CLOSING_FENCE = re.compile(r"\n```[ \t]*+(?:\n[^\n`]*+){0,8}+\s*+\Z")


def decode(table: Table, content: bytes, encoding: str | None = None) -> str:
    """A file's text, with every line break as \\n. The table learns its encoding."""
    chosen = encoding or detected(content)
    try:
        text = content.decode(chosen)
    except UnicodeError as error:
        line = content.count(b"\n", 0, getattr(error, "start", 0)) + 1
        if encoding:
            raise table.error(f'is not {encoding}. Change "encoding", or remove it to have it guessed.', line) from None
        cause = "is not text in UTF-8, and no other encoding is likely"
        raise table.error(f'{cause}. Mend that line and save the file as UTF-8, or set "encoding".', line) from None
    if "\0" in text:  # which the database cannot hold
        line = text.count("\n", 0, text.index("\0")) + 1
        raise table.error("is not text, since it holds NUL. Remove that, or give the file its true extension.", line)
    table.encoding = codecs.lookup(chosen).name
    return _unfenced(text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n"))


def detected(content: bytes, least_confidence: float = _UNSURE) -> str:
    """The encoding that chardet finds. Where it is unsure, decoding as UTF-8 names the line at fault."""
    found = chardet.detect(content, include_encodings=_ENCODINGS, max_bytes=len(content) + 1, compat_names=False)
    name = found["encoding"] if found["confidence"] >= least_confidence else None
    return name if name and name != "ascii" else "utf-8"


def _unfenced(text: str) -> str:
    """What stands within the code block, if the text is one, as pasted from a chat. Its lines keep their numbers."""
    opening = _OPENING_FENCE.match(text)
    closing = opening and _CLOSING_FENCE.match(text, max(text.rfind("\n```"), opening.end()))
    if not opening or not closing or text.count("\n```", opening.end(), closing.start()):
        return text
    return "\n" * opening[0].count("\n") + text[opening.end() : closing.start()]
